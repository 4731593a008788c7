# scripts/write-reference writes the tables of docs/mqtt.md from this file.
asyncapi: 3.1.0
info:
  title: falconet
  version: "1"
  description: >-
    What a falconet agent publishes and listens to. The first level of each address is
    `mqtt.prefix` in its config. Fields may be added in any release; none is removed. An empty
    payload clears a retained topic.
  license: {name: Apache-2.0}
defaultContentType: application/json
servers:
  broker: {host: "127.0.0.1:1883", protocol: mqtt, description: "`mqtt.url`, or the embedded broker."}

channels:
  status:
    address: falconet/{agent}/status
    parameters: &ofAgent
      agent: &agent {description: "`agent.id`"}
    description: The text `online` or `offline`. The last will sets `offline` about 23 s after the broker last heard from the agent.
    messages: {status: {contentType: text/plain, payload: {enum: [online, offline]}}}
  info:
    address: falconet/{agent}/info
    parameters: *ofAgent
    description: The agent's ID, groups and versions.
    messages: {info: {payload: {$ref: "#/components/schemas/info"}}}
  devices:
    address: falconet/{agent}/devices
    parameters: *ofAgent
    description: The list that `falconet devices --json` prints, at every change.
    messages: {devices: {payload: {type: array, items: {$ref: "#/components/schemas/device"}}}}
  camera:
    address: falconet/{agent}/cameras/{camera}
    parameters: &ofCamera
      agent: *agent
      camera: &camera {description: A name under `cameras`}
    description: A camera's health.
    messages: {camera: {payload: {$ref: "#/components/schemas/camera"}}}
  model:
    address: falconet/{agent}/models/{model}
    parameters: &ofModel
      agent: *agent
      model: &model {description: A name under `models`}
    description: A model's health, and where it runs.
    messages: {model: {payload: {$ref: "#/components/schemas/model"}}}
  stats:
    address: falconet/{agent}/stats
    parameters: *ofAgent
    description: Every `agent.stats_interval` seconds. Counts are totals since the start; rates and times cover the interval.
    messages: {stats: {payload: {$ref: "#/components/schemas/stats"}}}
  probe:
    address: falconet/{agent}/probe
    parameters: *ofAgent
    description: "Test messages (`{}` and spaces) that find out why the broker has closed a connection. Some are retained for a moment. Ignore them."
    messages: {probe: {payload: {type: object}}}
  results:
    address: falconet/{agent}/results/{camera}/{model}
    parameters: {agent: *agent, camera: *camera, model: *model}
    description: One for each analysed frame, in frame order. At QoS 1 if the camera is `durable`, and for the files of `run --once`.
    messages: {result: {payload: {$ref: "#/components/schemas/result"}}}
  shadows:
    address: falconet/{agent}/shadows/{camera}/{model}
    parameters: {agent: *agent, camera: *camera, model: *model}
    description: What a shadow model and its real model found in one frame, for `falconet compare`. At QoS 1 for the files of `run --once`.
    messages: {shadow: {payload: {$ref: "#/components/schemas/shadow"}}}
  events:
    address: falconet/{agent}/events/{camera}
    parameters: *ofCamera
    description: A track has entered, dwelt in or left a zone, or crossed a line.
    messages: {event: {payload: {$ref: event.json}}}
  occupancy:
    address: falconet/{agent}/occupancy/{camera}
    parameters: *ofCamera
    description: The counts of a camera's zones and lines.
    messages: {occupancy: {payload: {$ref: occupancy.json}}}
  counts:
    address: falconet/{agent}/counts/{camera}
    parameters: *ofCamera
    description: Today's totals of a camera's zones and lines. It needs `history`.
    messages: {counts: {payload: {$ref: counts.json}}}
  snapshot:
    address: falconet/{agent}/snapshots/{camera}
    parameters: *ofCamera
    description: A JPEG with boxes, zones and lines drawn in. It expires after `mqtt.snapshot_expiry`. Its comment is JSON with `frame`, `pts` and `time`, and perhaps `events` (their IDs), `low_detail`, `privacy` (a digest of those keys), `published` (if the frame is from before its events) and `withheld` (why the picture is black).
    messages: {picture: {contentType: image/jpeg}}
  snapshotRequest:
    address: falconet/{agent}/snapshots/{camera}/get
    parameters: *ofCamera
    description: Asks for a snapshot. The payload may be empty, or any text.
    messages:
      json: {payload: {type: object, properties: {id: {$ref: "#/components/schemas/echo"}}}}
      text: {contentType: text/plain}
  snapshotAnswer:
    address: falconet/{agent}/snapshots/{camera}/result
    parameters: *ofCamera
    description: The answer to a snapshot request.
    messages: {answer: {payload: {$ref: "#/components/schemas/snapshotAnswer"}}}
  historyRequest:
    address: falconet/{agent}/history/{what}/get
    parameters: &ofHistory {agent: *agent, what: {enum: [event, snapshot, clip]}}
    description: Asks the history for an `event`, or for its `snapshot` or `clip`. The payload may also be only the event's ID.
    messages:
      json: {payload: {$ref: "#/components/schemas/historyRequest"}}
      bare: {contentType: text/plain}
  historyAnswer:
    address: falconet/{agent}/history/{what}/result
    parameters: *ofHistory
    description: The answer to a history request.
    messages: {answer: {payload: {$ref: "#/components/schemas/historyAnswer"}}}
  diagnosticsRequest:
    address: falconet/{agent}/diagnostics/{what}/get
    parameters: &ofDiagnostics {agent: *agent, what: {enum: [doctor, log]}}
    description: Asks for the agent's `doctor` findings, or for its recent `log`. It needs `remote.diagnostics`.
    messages:
      plain: {payload: {$ref: "#/components/schemas/diagnosticsRequest"}}
      signed: {payload: {$ref: "#/components/schemas/signedRequest"}}
  diagnosticsAnswer:
    address: falconet/{agent}/diagnostics/{what}/result
    parameters: *ofDiagnostics
    description: The answer to a diagnostics request.
    messages: {answer: {payload: {$ref: "#/components/schemas/diagnosticsAnswer"}}}
  inferRequest:
    address: falconet/{agent}/infer/{model}
    parameters: *ofModel
    description: Asks for one inference. The payload may also be only the text, or the bytes of the picture.
    messages:
      json: {payload: {$ref: "#/components/schemas/inferRequest"}}
      bare: {contentType: application/octet-stream}
  inferAnswer:
    address: falconet/{agent}/infer/{model}/result
    parameters: *ofModel
    description: The answer to an inference request.
    messages: {answer: {payload: {$ref: "#/components/schemas/inferAnswer"}}}
  configRequest:
    address: falconet/{agent}/config/{action}
    parameters: {agent: *agent, action: {enum: [set, patch, rollback]}}
    description: Asks for a change, with the action `set`, `patch` or `rollback`. Only a `set` may be retained.
    messages:
      plain: {payload: {$ref: "#/components/schemas/configRequest"}}
      signed: {payload: {$ref: "#/components/schemas/signedRequest"}}
  configAnswer:
    address: falconet/{agent}/config/result
    parameters: *ofAgent
    description: The answer to a config request or a SIGHUP. It also reports an automatic rollback.
    messages: {answer: {payload: {$ref: "#/components/schemas/configAnswer"}}}
  configState:
    address: falconet/{agent}/config/state
    parameters: *ofAgent
    description: The config that runs.
    messages: {state: {payload: {$ref: "#/components/schemas/configState"}}}
  discovery:
    address: homeassistant/device/{node}/{part}/config
    parameters:
      node: {description: "`mqtt.prefix` and `agent.id`, escaped"}
      part: {description: "`agent`, or `camera-` and its escaped name"}
    description: Home Assistant's device discovery, in its own format and under `homeassistant.prefix`.
    messages: {device: {payload: {type: object, required: [device, origin, components]}}}

operations:
  tellStatus: {action: send, channel: {$ref: "#/channels/status"}, bindings: &kept {mqtt: {qos: 1, retain: true}}}
  tellInfo: {action: send, channel: {$ref: "#/channels/info"}, bindings: *kept}
  tellDevices: {action: send, channel: {$ref: "#/channels/devices"}, bindings: *kept}
  tellCamera: {action: send, channel: {$ref: "#/channels/camera"}, bindings: *kept}
  tellModel: {action: send, channel: {$ref: "#/channels/model"}, bindings: *kept}
  sendStats: {action: send, channel: {$ref: "#/channels/stats"}, bindings: &live {mqtt: {qos: 0, retain: false}}}
  sendProbe: {action: send, channel: {$ref: "#/channels/probe"}, bindings: {mqtt: {qos: 1, retain: false}}}
  sendResult: {action: send, channel: {$ref: "#/channels/results"}, bindings: *live}
  sendShadow: {action: send, channel: {$ref: "#/channels/shadows"}, bindings: *live}
  sendEvent: {action: send, channel: {$ref: "#/channels/events"}, bindings: &sure {mqtt: {qos: 1, retain: false}}}
  tellOccupancy: {action: send, channel: {$ref: "#/channels/occupancy"}, bindings: *kept}
  tellCounts: {action: send, channel: {$ref: "#/channels/counts"}, bindings: *kept}
  sendSnapshot: {action: send, channel: {$ref: "#/channels/snapshot"}, bindings: *kept}
  takeSnapshot:
    {action: receive, channel: {$ref: "#/channels/snapshotRequest"}, bindings: &asked {mqtt: {qos: 1}}}
  answerSnapshot: {action: send, channel: {$ref: "#/channels/snapshotAnswer"}, bindings: *live}
  readHistory: {action: receive, channel: {$ref: "#/channels/historyRequest"}, bindings: *asked}
  answerHistory: {action: send, channel: {$ref: "#/channels/historyAnswer"}, bindings: *live}
  diagnose: {action: receive, channel: {$ref: "#/channels/diagnosticsRequest"}, bindings: *asked}
  answerDiagnostics: {action: send, channel: {$ref: "#/channels/diagnosticsAnswer"}, bindings: *live}
  infer: {action: receive, channel: {$ref: "#/channels/inferRequest"}, bindings: *asked}
  answerInference: {action: send, channel: {$ref: "#/channels/inferAnswer"}, bindings: *live}
  changeConfig: {action: receive, channel: {$ref: "#/channels/configRequest"}, bindings: *asked}
  answerChange: {action: send, channel: {$ref: "#/channels/configAnswer"}, bindings: *sure}
  tellConfig: {action: send, channel: {$ref: "#/channels/configState"}, bindings: *kept}
  announce: {action: send, channel: {$ref: "#/channels/discovery"}, bindings: *kept}

components:
  schemas:
    count: &count {type: integer, minimum: 0}
    words: &words {type: array, items: {type: string}}
    maybeText: &maybeText {type: [string, "null"]}
    maybeNumber: &maybeNumber {type: [number, "null"]}
    time: &time {type: string, format: date-time}
    echo:
      type: [string, integer, "null"]
      description: An ID that the sender chooses, of up to 128 characters. The answer repeats it.

    info:
      type: object
      required: [agent, boot_id, started, groups, versions, snapshots, machine, simd]
      properties:
        agent: {type: string, description: The agent's ID.}
        boot_id: {type: string, description: New at each start.}
        started: {<<: *time, description: When the agent started.}
        groups: {<<: *words, description: "`agent.groups`."}
        versions:
          type: object
          additionalProperties: {type: string}
          description: The versions of `falconet`, `python` and `av`.
        snapshots: {<<: *words, description: The cameras that publish snapshots.}
        machine: {type: string, description: "The processor architecture, as `uname -m` prints it."}
        simd: {type: string, description: The vector instructions that the core uses.}

    device:
      type: object
      required: [id, aliases, kind, name, backends, drivers, state, reason]
      properties:
        id: {type: string, description: Identifies the hardware. It stays the same after a reboot.}
        aliases: {<<: *words, description: Other names that a config may use.}
        kind: {type: string, description: The ID up to its first colon.}
        name: {type: string, description: The vendor's name for the device.}
        backends: &able {<<: *words, description: "Those that can run models on the device, the best first."}
        drivers: *able
        state: {enum: [ready, in_use, unusable], description: "`in_use` means that another process has the device."}
        reason: {<<: *maybeText, description: "Why the device is not ready, or a warning about a ready device."}

    camera:
      type: object
      required: [state, reason, width, height, decoder, substream, tamper, privacy]
      properties:
        state: {enum: [connecting, streaming, down, disabled]}
        reason: {<<: *maybeText, description: Why the camera is down.}
        width: &side {type: [integer, "null"], description: "The size of the upright frame, while the camera streams."}
        height: *side
        decoder: &decoder {<<: *maybeText, description: "Such as `h264`, or `h264 (cuda)` where hardware decodes."}
        substream:
          type: [object, "null"]
          description: Null unless the camera streams and has a `substream`.
          required: [state, reason, width, height, matched_by]
          properties:
            state: {enum: [matching, matched, main_down, down, different], description: "With `main_down` there is no detail. With `down` and `different`, detection uses the main stream."}
            reason: {<<: *maybeText, description: What is wrong with one of the two streams.}
            width: &subSide {type: [integer, "null"], description: The substream's own size.}
            height: *subSide
            matched_by: {<<: *maybeText, description: "What matches the two streams in time: `rtcp`, `arrival`, `timestamps` or `content`."}
        tamper: {enum: [covered, black, frozen, turned, null], description: "With the camera's `tamper` key: what is wrong with the picture, from the alert until the view is back."}
        privacy: {type: [string, "null"], description: "With `privacy.blur`: why the camera's pictures are withheld at the moment."}

    model:
      type: object
      required: [state, reason, sha256, family, devices, backend, backend_version, placements, tuning, measured_ms, slower_than]
      properties:
        state: {enum: [loading, ready, waiting, failed], description: "`waiting` means that the model waits for a device."}
        reason: {<<: *maybeText, description: "Why the model is not ready, why `auto` chose a device, or what a ready model is missing."}
        sha256: {<<: *maybeText, description: "The hash of the model's main file or checkpoint. Of several files, the one on the first of `devices`."}
        family: {<<: *maybeText, description: "The family that the config names, or that was detected."}
        devices: {<<: *words, description: The devices that run the model now.}
        backend: &first {<<: *maybeText, description: The backend on the first of those devices.}
        backend_version: *first
        placements:
          type: array
          items:
            type: object
            required: [device, role, state, reason, driver, format, sha256]
            properties:
              device: {type: string, description: "An ID, or the config's name for a device that is absent."}
              role: {enum: [pool, fallback, auto]}
              state: {enum: [ready, loading, paused, absent, unavailable, failed, quarantined]}
              reason: {<<: *maybeText, description: "Why the model is not ready on this device, or what a server runs."}
              driver: {<<: *maybeText, description: The driver that runs the model on this device.}
              format: {<<: *maybeText, description: "The format of the file that this device has taken, such as `onnx` or `hef`."}
              sha256: {<<: *maybeText, description: The hash of that file.}
        measured_ms:
          type: object
          description: The time of one inference that `auto` has measured, by device.
          additionalProperties: {type: number}
        slower_than: {<<: *maybeText, description: "A faster device that should run the model, and does not."}
        tuning:
          type: array
          items:
            type: object
            required: [device, driver, precision, streams, threads, batch, agreement, measured]
            properties:
              device: {type: string, description: A device that uses the settings from `falconet tune`.}
              driver: {type: string, description: The driver that was chosen.}
              precision: {type: string, description: "`float32`, `float16`, `bfloat16` or `int8`; `default` for an accelerator's own, or that of a quantised file."}
              streams: &tuned {type: [integer, "null"], description: Null where the config or the default decides.}
              threads: *tuned
              batch: *tuned
              agreement: {<<: *maybeNumber, description: "How well a lower precision agrees with float32, from 0 to 1."}
              measured: {<<: *time, description: When it was tuned.}

    load:
      type: object
      required: [fps, inference_ms, busy]
      properties:
        fps: {type: number, description: Inferences a second.}
        inference_ms: {<<: *maybeNumber, description: The mean time of an inference.}
        busy: {type: number, description: The fraction of the time in which the model's streams were busy.}

    stats:
      type: object
      required: [time, uptime, cameras, models, devices, mqtt, outbox]
      properties:
        time: {<<: *time, description: In UTC.}
        uptime: {type: number, description: In seconds.}
        revision: {<<: *count, description: The revision that runs.}
        cameras:
          type: object
          additionalProperties:
            type: object
            required: [fps, frames, skipped, undecoded, gated, still, decoder, dropped, damaged, failures, held_bytes, main_decoded, main_missed, models]
            properties:
              fps: {type: number, description: Frames a second of the source.}
              frames: {<<: *count, description: The total since the start.}
              skipped: {<<: *count, description: Frames that `fps` or `motion` left out.}
              undecoded: {<<: *count, description: Skipped frames that were not decoded.}
              gated: {<<: *count, description: Frames that were skipped because the scene was still.}
              still: {type: [boolean, "null"], description: Whether the scene is still now. Null without `motion`.}
              decoder: *decoder
              dropped: {<<: *count, description: Frames lost because decoding fell behind.}
              damaged: {<<: *count, description: Frames and pictures that could not be read.}
              failures: {<<: *count, description: How often the camera went down.}
              held_bytes: {<<: *count, description: "With `substream` or `clips`: the size of the main stream's packets that are held now."}
              main_decoded: {<<: *count, description: "With `substream`: frames of the main stream that were decoded."}
              main_missed: {<<: *count, description: "With `substream`: requests for detail that got none."}
              models:
                type: object
                additionalProperties:
                  type: object
                  required: [fps, results, dropped, latency_ms]
                  properties:
                    fps: {type: number, description: Results a second.}
                    results: {<<: *count, description: The total since the start.}
                    dropped: {<<: *count, description: "Frames that the model had no time for, or lost."}
                    latency_ms:
                      type: object
                      required: [p50, p99]
                      properties:
                        p50: &percentile {<<: *maybeNumber, description: Percentiles of the results' `latency_ms`.}
                        p99: *percentile
                    detections:
                      type: object
                      required: [seconds, in_view, past]
                      properties:
                        seconds: {type: number, description: The time that this interval's results cover. Each counts until the next.}
                        in_view:
                          type: object
                          additionalProperties: {type: number}
                          description: The mean number of objects in view, by label. Beyond the 16 most common, labels are summed as `(other)`.
                        past:
                          type: [object, "null"]
                          description: >-
                            Up to the last half hour; null for a model that is no detector. It has its length in `seconds`, the
                            `busy` level of objects in view (the 90th percentile), and the common `labels`. Each has its `mean` in view, and
                            its longest `lull` in seconds (under a fifth of the mean). A label is left out while it is in a longer lull.
        models:
          type: object
          additionalProperties:
            allOf: [$ref: "#/components/schemas/load"]
            required: [inferences, errors, not_finite, restarts, devices]
            properties:
              inferences: {<<: *count, description: The total since the start.}
              errors: {<<: *count, description: Inferences that failed.}
              not_finite: {<<: *count, description: Inferences whose outputs held NaN or infinity.}
              restarts: {<<: *count, description: Restarts of the model's workers.}
              devices:
                type: object
                additionalProperties: {$ref: "#/components/schemas/load"}
                description: "`fps`, `inference_ms` and `busy`, by device."
        devices:
          type: object
          additionalProperties: {$ref: "#/components/schemas/load"}
          description: The same three fields for each device, over all its models.
        mqtt:
          type: object
          required: [protocol, connections, dropped, refused, problem]
          properties:
            protocol: {<<: *maybeText, description: The MQTT version in use.}
            connections: {<<: *count, description: How often the agent has connected.}
            dropped: {<<: *count, description: Live messages that the broker was too slow for.}
            refused: {<<: *count, description: Messages that the broker refused.}
            limits: {<<: *words, description: The broker's limits that the agent has found.}
            problem: {<<: *maybeText, description: Set if another agent has the same ID.}
        outbox:
          type: object
          required: [waiting, bytes, dropped, damaged, problem]
          properties:
            waiting: &held {<<: *count, description: The number and size of the messages that the broker has not acknowledged.}
            bytes: *held
            dropped:
              type: object
              additionalProperties: *count
              description: How many `pictures`, `results`, `events` and `answers` were dropped for lack of room.
            damaged: {<<: *count, description: "How often the database was found damaged, deleted or replaced."}
            problem: {<<: *maybeText, description: Why messages wait in memory and not on the disk.}
        outputs:
          type: object
          additionalProperties:
            type: object
            required: [delivered, waiting, dropped, restarts, problem]
            properties:
              delivered: {<<: *count, description: Messages that this output has delivered.}
              waiting: {<<: *count, description: Messages in its queue or outbox.}
              refused: {<<: *count, description: "Only for a webhook: how many of the waiting events its receiver has refused."}
              dropped:
                type: object
                additionalProperties: *count
                description: The numbers of `events`, `state` and `results` that it never got, or failed on.
              restarts: {<<: *count, description: How often the process of a `sink` was started again.}
              problem: {<<: *maybeText, description: "Why it is down, keeps refused events, cannot use the disk, or has dropped a message in the last 10 minutes."}
        history:
          type: object
          required: [events, snapshots, clips, bytes, waiting, dropped, evicted, damaged, problem]
          properties:
            events: &stored {<<: *count, description: How many the history holds. This section is present only with `history`.}
            snapshots: *stored
            clips: *stored
            bytes: {<<: *count, description: "Its size on the disk, without the database's log."}
            waiting: {<<: *count, description: "Events, pictures and clips that are not written yet."}
            dropped:
              type: object
              additionalProperties: *count
              description: How many `events`, `snapshots` and `clips` were lost because the disk was too slow, or failed.
            evicted:
              type: object
              additionalProperties: *count
              description: How many of each were deleted early, or not stored, for lack of room.
            damaged: {<<: *count, description: How often the database was found damaged.}
            problem: {<<: *maybeText, description: What is wrong with the history now.}
        config:
          type: object
          properties:
            refused: {<<: *count, description: Config messages that were refused before they were queued.}
        requests:
          type: object
          properties:
            answered: &requested {<<: *count, description: "Inferences, snapshots, stored events and diagnostics on demand."}
            refused: *requested

    findings:
      anyOf:
        - $ref: detections.json
        - $ref: classes.json
        - $ref: segments.json
        - $ref: matte.json
        - $ref: text.json
        - $ref: angle.json
        - $ref: entities.json
        - $ref: embedding.json
        - $ref: outputs.json
        - description: A plugin family's own fields.
          propertyNames:
            not: {enum: [detections, classes, segments, matte, text, angle, entities, embedding, outputs]}

    origin:
      type: object
      properties:
        schema: {const: 1}
        agent: &name {type: string, description: The name in the config.}
        model: *name
        device: &maker {type: string, description: The device and the backend that produced this result.}
        backend: *maker
        revision: {<<: *count, description: "The revision of the config that produced this result. It is 0 for the local file, until the first change."}
        latency_ms: {type: number, description: From the arrival of the frame or request until the result was ready.}
        width: &pixels {type: integer, description: The size of the upright picture.}
        height: *pixels

    result:
      allOf: [$ref: "#/components/schemas/origin", $ref: "#/components/schemas/findings"]
      required: [schema, agent, camera, model, device, backend, revision, frame, pts, time, latency_ms, width, height]
      description: The payload also has the fields of the model's family, such as `detections`.
      properties:
        camera: {type: string, description: The camera's name.}
        frame: {<<: *count, description: "Counts every frame of the source from 0, through skips, loops and reconnects."}
        pts: {<<: *maybeNumber, description: The source's own timestamp in seconds.}
        time: {<<: *time, description: "When the frame reached the agent, in UTC."}
        file: {type: string, description: "Only for a still picture: its name."}
        seq: &seq {<<: *count, description: The outbox's sequence number. A message that arrives twice has the same number.}

    shadow:
      type: object
      required: [schema, agent, camera, revision, frame, pts, time, width, height, skipped, kind, real, shadow]
      properties:
        schema: {const: 1}
        agent: &asText {type: string, description: As in a result.}
        camera: *asText
        time: *asText
        file: *asText
        revision: &asCount {<<: *count, description: As in a result.}
        frame: *asCount
        width: *asCount
        height: *asCount
        pts: {<<: *maybeNumber, description: As in a result.}
        skipped: {<<: *count, description: How many frames of its share the shadow has skipped since its previous message.}
        kind: {type: string, description: "The kind of result, such as `detections`."}
        real: &found
          type: object
          required: [model, device, backend, inference_ms]
          description: "`model`, `device`, `backend`, `inference_ms`, and one of `detections` (only `label`, `score` and `box`), `classes`, `text` and `angle`, if the model gives it."
        shadow: *found

    snapshotAnswer:
      type: object
      required: [id]
      properties:
        id: {$ref: "#/components/schemas/echo"}
        snapshot: {type: string, description: The topic of the picture.}
        frame: {<<: *count, description: The picture's frame number.}
        time: {<<: *time, description: When the picture's frame reached the agent.}
        low_detail: {type: boolean, description: "Present, and true, if the picture was enlarged from the substream."}
        error: &error {type: string, description: "Why the request failed. The answer then has only this field and `id`."}

    historyRequest:
      type: object
      additionalProperties: false
      properties:
        id: {$ref: "#/components/schemas/echo"}
        event: {type: string, description: "The event's `id`. Default: this request's `id`."}
        offset: {<<: *count, description: "The first byte of the file to send. Default: 0."}
        length: {type: integer, minimum: 1, description: "How many bytes to send at most. Default and limit: 1 MiB."}

    diagnosticsRequest:
      type: object
      additionalProperties: false
      properties:
        id: {$ref: "#/components/schemas/echo"}
        lines: {type: integer, minimum: 1, maximum: 1000, description: "For `log`: how many of the latest lines. Default: 100."}
        level: {enum: [debug, info, warning, error], description: "For `log`: the lowest level to send. Default: all that the agent logs."}
        topic: {type: string, description: "If signed: the whole topic that it is for."}
        counter: {<<: *count, description: "If signed: a higher number than in every earlier diagnostics request."}
        boot_id: {type: string, description: "If signed: the `boot_id` from `info`, so that the request cannot be used after a restart."}

    diagnosticsAnswer:
      type: object
      required: [id]
      properties:
        id: {$ref: "#/components/schemas/echo"}
        findings: {type: array, items: {type: object, required: [status, subject, text, mend]}, description: "As `falconet doctor --json` prints them, the faults first."}
        lines: {type: array, items: {type: object, required: [timestamp, level, event]}, description: "The log's lines with their fields, the oldest first."}
        omitted: {<<: *count, description: How many findings or lines did not fit in 100 kB.}
        error: *error

    historyAnswer:
      type: object
      required: [id]
      properties:
        id: {$ref: "#/components/schemas/echo"}
        event: {type: object, description: "The stored event, with its `evidence`."}
        offset: {<<: *count, description: Where `data` starts in the picture or clip.}
        data: {type: string, description: "A part of the JPEG or MP4 file, in base64."}
        next: {type: [integer, "null"], description: The `offset` of the next part. Null after the last.}
        error: *error

    inferRequest:
      type: object
      additionalProperties: false
      properties:
        id: {$ref: "#/components/schemas/echo"}
        text: {<<: *maybeText, description: For a text model.}
        image: {<<: *maybeText, description: "A JPEG, PNG, WebP or BMP picture of up to 2^25 pixels, in base64."}

    inferAnswer:
      allOf: [$ref: "#/components/schemas/origin", $ref: "#/components/schemas/findings"]
      required: [id]
      description: The payload also has the fields of the model's family, with the answers of later stages.
      properties:
        id: {$ref: "#/components/schemas/echo"}
        error: *error

    configRequest:
      type: object
      required: [id]
      additionalProperties: false
      properties:
        id:
          type: [string, integer]
          description: >-
            Up to 128 characters. A request with an ID that was already answered gets the same answer and changes nothing, so a
            new try needs a new ID. The last 256 sets and 256 others are remembered, and the retained set is never forgotten.
        config:
          type: object
          description: >-
            For `set`: `models`, `cameras`, `camera_defaults` and `agent.groups`; left out, the first three are empty and the groups
            are the file's. For `patch`: an RFC 7386 merge patch of them.
        revision:
          anyOf: [*count, const: file]
          description: >-
            For `rollback`: one of the last 20, or `"file"`. Default: the revision before the running one. A `set` may have it in
            place of `config`, together with `base_revision`: that is a rollback which can be retained.
        only_undone: {type: boolean, description: "For `rollback`: takes from that `revision` only what an edit of the file has undone, and keeps the rest of the edit."}
        base_revision: {<<: *count, description: Refuses the request unless this revision runs.}
        base_sha256: {type: string, description: "Refuses the request unless `config/state` has this `sha256`. It also notices an edited file under revision 0."}
        dry_run: {type: boolean, description: "Only validates, and answers with the `diff`. It loads nothing and does not use up the `id`."}
        topic: {type: string, description: "If signed: the whole topic that it is for, so that it cannot be used for another agent or action."}
        counter: {<<: *count, description: "If signed: a higher number than in every earlier request. The command uses the time in milliseconds; the agent needs no clock."}

    signedRequest:
      type: object
      required: [signed, signature]
      properties:
        signed: {type: string, contentMediaType: application/json, description: "In place of all the above: the request, as JSON text."}
        signature: {type: string, contentEncoding: base64, description: "The Ed25519 signature of that text in UTF-8, in base64."}

    configAnswer:
      type: object
      required: [id, status, revision, error]
      properties:
        id: {type: [string, integer, "null"], description: "The request's ID. It begins with `file-` for the local file, and `page-` for the web page."}
        status:
          enum: [pending, applied, rejected, rolled_back, dry_run]
          description: "`pending` comes when a second has passed, and a final answer follows."
        revision: {<<: *count, description: The revision that runs now. It stays the same if the config is unchanged.}
        error: {<<: *maybeText, description: Why the request was rejected or rolled back.}
        reason: {type: string, description: What a pending change waits for.}
        diff:
          type: array
          description: Up to 200 differences, each with `key`, `old` and `new`.
          items: {type: object, required: [key, old, new], properties: {key: {type: string}, old: {}, new: {}}}
        gaps_ms:
          type: object
          additionalProperties: *count
          description: For how long each running model had to pause.
        restart_needed: {<<: *words, description: Keys of the file that have changed and wait for a restart.}
        undone:
          type: array
          description: Up to 200 keys that messages or the page had set, and that the file or an automatic rollback has replaced. Each has `key`, `old` and `new`.
          items: {type: object, required: [key, old, new], properties: {key: {type: string}, old: {}, new: {}}}
        restore: {type: string, description: "With `undone`: how to get them back."}
        unused:
          type: array
          description: Up to 200 drawn shapes that are kept, but cannot run with the file. Each has `key` and `reason`.
          items: {type: object, required: [key, reason], properties: {key: {type: string}, reason: {type: string}}}
        clashes:
          type: array
          description: For the web page, the shapes that somebody else has changed first. Each has `kind`, `name` and `change`.
          items: {type: object, required: [kind, name, change], properties: {kind: {type: string}, name: {type: string}, change: {enum: [added, changed, removed]}}}
        failed: {<<: *count, description: The revision that did not pass its trial. The `id` is that of the request that created it.}
        repeated: {const: true, description: This `id` has been answered before.}
        seq: *seq

    configState:
      type: object
      required: [revision, config, sha256, remote, last, trial, revisions, counter, retained]
      properties:
        revision: {<<: *count, description: "A revision number always means the same content. A rollback returns to the old number."}
        config: {type: object, description: "`models`, `cameras`, `agent.groups` and any `camera_defaults`, with secrets masked."}
        sha256: {type: string, description: The hash of `config`.}
        remote: {enum: ["off", "on", signed], description: Which config messages the agent accepts.}
        last:
          anyOf: [$ref: "#/components/schemas/configAnswer", type: "null"]
          description: The last answer.
        trial: {type: boolean, description: Whether the revision is still on trial.}
        revisions: {type: array, items: *count, description: The revisions that are stored.}
        lineage:
          type: array
          items: {type: object, required: [revision, request]}
          description: The running `revision`, then the one that it was made from, and so on. Each has the ID of the `request` that made it.
        counter: {<<: *count, description: The counter of the last signed request.}
        retained: {type: [string, integer, "null"], description: The `id` of the retained set that the agent has answered.}
        problem: {type: [string, "null"], description: Why a restart would lose remote changes.}
