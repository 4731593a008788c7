# yaml-language-server: $schema=schemas/config.json
#
# This file shows every key of the config. docs/config.md explains each key, and so does an editor
# that uses the schema above. A value that is not commented out is the default, except for names,
# `source` and `url`.

agent:
  # id: gate-1
  # state_dir: /var/lib/falconet
  groups: []
  # timezone: Europe/Berlin
  pipelines: auto
  stats_interval: 5
  leak_limit_mb: 512
  cache_mb: 2000

mqtt:
  # url: mqtts://broker.example:8883
  # username: gate-1
  # password: ${MQTT_PASSWORD}
  # tls:
  #   ca: ca.pem
  #   cert: gate-1.pem
  #   key: gate-1.key
  #   key_password: ${KEY_PASSWORD}
  #   alpn: x-amzn-mqtt-ca
  # client_id: gate-1
  # embedded_port: 1883
  prefix: falconet
  protocol: auto
  outbox_mb: 256
  snapshot_expiry: 86400

remote:
  enabled: false
  model_dirs: []
  media_dirs: []
  public_keys: []
  snapshots: false
  diagnostics: false
  max_download_mb: 1024
  prepare_seconds: 3600
  trial_seconds: 300

on_demand:
  enabled: true
  rate: 20
  max_mb: 8
  priority: 0.25

http:
  # listen: 127.0.0.1:8080
  # token: ${HTTP_TOKEN:-at-least-16-characters}
  # metrics_token: ${METRICS_TOKEN:-this-opens-only-metrics}
  hosts: []
  # tls:
  #   cert: gate-1.pem
  #   key: gate-1.key
  # edit: true
  max_viewers: 4
  fps: 15

drivers:
  # myriad:
  #   backend: openvino
  #   python: /opt/myriad/bin/python
  #   sdk: /opt/intel/openvino_2022
  #   env: {OMP_NUM_THREADS: 1}

servers:
  # cluster:
  #   url: https://triton.example:8000
  #   models:
  #     detr:
  #       sha256: 31cb14c017fce347cb4c846ec62fdf00d76bb3beecdf4be21e7116ac67feb880
  #       version: 1
  #   token: ${SERVER_TOKEN:-secret}
  #   tls: {ca: ca.pem}
  #   timeout: 5
  #   tensors: auto
  #   max_reply_mb: 64

models:
  objects:
    source: hf://facebook/detr-resnet-50
    # sha256: 31cb14c017fce347cb4c846ec62fdf00d76bb3beecdf4be21e7116ac67feb880
    files: {}
    # family: detr
    devices: [auto]
    fallback: []
    # backend: onnxruntime
    options: {}
    # streams: 2
    # batch: 4
    # threshold: 0.6
    # iou: 0.5
    # only: [person, car]
    # labels: labels.txt
    # size: 640x384
    # max_results: 100
    # max_tokens: 128
    # pooling: mean
    # normalize: true
  # next:
  #   source: next.onnx
  #   shadow_of: objects
  #   shadow_share: 0.1
  # make:
  #   source: makes.onnx
  #   after:
  #     model: objects
  #     labels: [car]
  #     max_crops: 32
  #     refresh: 10
  # people:
  #   source:
  #     - people.hef
  #     - {source: people_edgetpu.tflite, labels: [helmet, person]}
  #     - people.onnx
  #   labels: [person, helmet]

# Keys that every camera has, unless it sets them itself. Any of a camera's keys but url and substream.
camera_defaults:
  transport: tcp

cameras:
  yard:
    url: rtsp://admin:${CAMERA_PASSWORD:-secret}@camera.example/stream
    # substream: rtsp://admin:${CAMERA_PASSWORD:-secret}@camera.example/stream2
    enabled: true
    # fps: 5
    # models: [objects]
    rotate: 0
    # aspect: "16:9"
    # crop: [0.25, 0, 1, 0.5]
    # tiles: 3x2
    tile_overlap: 0.2
    # regions:  # or `regions: auto`, for these defaults
    #   budget: 3
    #   look_every: 2
    durable: false
    priority: 1
    publish: always
    timeout: 4
    decoder: auto
    transport: tcp
    track: false
    # motion:
    #   threshold: 20
    #   min_area: 0.0001
    #   linger: 1
    #   look_every: 10
    #   doze: true
    #   masks:
    #     clock: {points: [[0, 0], [0.3, 0], [0.3, 0.06], [0, 0.06]]}
    # filters:
    #   - labels: [person]
    #     models: [objects]
    #     min_score: 0.7
    #     min_area: 0.001
    #     max_area: 0.5
    # masks:
    #   road: {points: [[0, 0], [1, 0], [1, 0.2], [0, 0.2]]}
    # zones:
    #   door:
    #     points: [[0.1, 0.2], [0.5, 0.2], [0.5, 1], [0.1, 1]]
    #     anchor: bottom
    #     enter_after: 0.3
    #     leave_after: 1
    #     dwell_after: 30
    #     grace: 0
    # lines:
    #   gate:
    #     points: [[0.2, 0.6], [0.8, 0.6]]
    #     cross_after: 0.2
    # rules:
    #   loiter: {zone: door, labels: [person], for: 60, when: "Mon-Sun 20:00-06:00", cooldown: 300}
    #   tailgating: {line: gate, direction: in, count: 2, for: 3}
    #   delivery: {zone: door, answer: {model: make, is: [van], min_score: 0.7}}
    #   stranger: {line: gate, answer: {model: make, is_not: [taxi, bus]}}
    #   speeding:
    #     python: speed.py
    #     options: {limit: 20}
    #   packaged:
    #     plugin: name-of-an-entry-point
    # snapshots:
    #   events: [entered, crossed, dwelling, alert]
    #   on_request: false
    #   size: 1280x720
    # clips:  # needs history
    #   before: 5
    #   after: 5
    # privacy:
    #   blur: [person]
    #   allow_remote_devices: false
    #   areas:
    #     office: {points: [[0, 0], [0.3, 0], [0.3, 0.5], [0, 0.5]]}
    # tamper:
    #   after: 10
    #   view: 1  # change it to accept a new view
  desk:
    url: /dev/video0
    # size: 1280x720
    # format: mjpeg
    # track:
    #   lost_after: 2
    #   still_lost_after: 60

history:
  # enabled: true
  # days: 14
  # max_mb: 2000

outputs:
  # office:
  #   webhook: https://hooks.example/falconet
  #   secret: ${HOOK_SECRET:-a-long-random-secret}
  #   send: [alerts]
  #   max_mb: 64
  #   tls: {ca: /etc/falconet/office-ca.pem}
  # log:
  #   file: /var/lib/falconet/events.jsonl
  # visits:
  #   sink: csv
  #   send: [events]
  #   options: {path: /var/lib/falconet/visits.csv}

homeassistant:
  enabled: false
  prefix: homeassistant
