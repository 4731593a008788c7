openapi: 3.1.0
info:
  title: falconet's HTTP API
  version: "1"
  description: >-
    The events, pictures, clips and counts in an agent's history. Every route also takes HEAD.
    A query key that is unknown or repeated is refused, and an empty value counts as absent.
    Later releases may add fields. docs/http-api.md has the rules of access, and the limits.
servers:
  - url: http://127.0.0.1:8080
security: [{token: []}, {}]

paths:
  /api/events:
    get:
      operationId: listEvents
      summary: One page of events, newest first
      parameters:
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/camera"
        - $ref: "#/components/parameters/zone"
        - $ref: "#/components/parameters/line"
        - $ref: "#/components/parameters/label"
        - {name: type, in: query, schema: {type: string, enum: [entered, left, dwelling, crossed, alert, rule_error]}}
        - {name: rule, in: query, schema: {$ref: "#/components/schemas/name"}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 50}}
        - {name: cursor, in: query, description: The `next` of the page before., schema: {type: string}}
      responses:
        "200":
          description: The events.
          content:
            application/json:
              schema:
                type: object
                required: [events, next]
                properties:
                  events: {type: array, items: {$ref: "#/components/schemas/event"}}
                  next: {type: [string, "null"], description: The `cursor` of the next page. Null on the last page.}
        "400": {$ref: "#/components/responses/badQuery"}
        "401": {$ref: "#/components/responses/noToken"}
        "403": {$ref: "#/components/responses/otherSite"}
        "404": {$ref: "#/components/responses/notFound"}
        "503": {$ref: "#/components/responses/unavailable"}

  /api/events/{id}:
    get:
      operationId: getEvent
      summary: One event
      parameters: [{$ref: "#/components/parameters/id"}]
      responses:
        "200":
          description: The event.
          content: {application/json: {schema: {$ref: "#/components/schemas/event"}}}
        "400": {$ref: "#/components/responses/badQuery"}
        "401": {$ref: "#/components/responses/noToken"}
        "403": {$ref: "#/components/responses/otherSite"}
        "404": {$ref: "#/components/responses/notFound"}
        "503": {$ref: "#/components/responses/unavailable"}

  /api/events/{id}/snapshot.jpg:
    get:
      operationId: getSnapshot
      summary: An event's picture
      parameters: [{$ref: "#/components/parameters/id"}, {$ref: "#/components/parameters/range"}]
      responses:
        "200": {description: The picture., content: {image/jpeg: {}}}
        "206": {description: The part that `Content-Range` names., content: {image/jpeg: {}}}
        "400": {$ref: "#/components/responses/badQuery"}
        "401": {$ref: "#/components/responses/noToken"}
        "403": {$ref: "#/components/responses/otherSite"}
        "404": {$ref: "#/components/responses/notFound"}
        "416": {$ref: "#/components/responses/badRange"}
        "503": {$ref: "#/components/responses/unavailable"}

  /api/events/{id}/clip.mp4:
    get:
      operationId: getClip
      summary: An event's clip
      parameters: [{$ref: "#/components/parameters/id"}, {$ref: "#/components/parameters/range"}]
      responses:
        "200": {description: The clip., content: {video/mp4: {}}}
        "206": {description: The part that `Content-Range` names., content: {video/mp4: {}}}
        "400": {$ref: "#/components/responses/badQuery"}
        "401": {$ref: "#/components/responses/noToken"}
        "403": {$ref: "#/components/responses/otherSite"}
        "404": {$ref: "#/components/responses/notFound"}
        "416": {$ref: "#/components/responses/badRange"}
        "503": {$ref: "#/components/responses/unavailable"}

  /api/counts:
    get:
      operationId: listCounts
      summary: Crossings and visits by local hour or day, oldest first
      description: >-
        Each hour or day that has a part between `since` and `until` is given whole. There are no rows of zeros.
        With both `zone` and `line`, the rows of each are given.
      parameters:
        - {name: by, in: query, schema: {type: string, enum: [hour, day], default: hour}}
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/camera"
        - $ref: "#/components/parameters/zone"
        - $ref: "#/components/parameters/line"
        - $ref: "#/components/parameters/label"
        - {name: format, in: query, schema: {type: string, enum: [json, csv], default: json}}
      responses:
        "200":
          description: The counts. docs/counts.md describes the CSV.
          content:
            application/json:
              schema:
                type: object
                required: [timezone, by, counts]
                properties:
                  timezone: {type: string, examples: [Europe/Berlin]}
                  by: {type: string, enum: [hour, day]}
                  counts: {type: array, items: {$ref: "#/components/schemas/count"}}
            text/csv: {schema: {type: string}}
        "400": {$ref: "#/components/responses/badQuery"}
        "401": {$ref: "#/components/responses/noToken"}
        "403": {$ref: "#/components/responses/otherSite"}
        "404": {$ref: "#/components/responses/notFound"}
        "503": {$ref: "#/components/responses/unavailable"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "`http.token`, if the config has one."}

  parameters:
    id: {name: id, in: path, required: true, schema: {type: string, pattern: "^[0-9a-fA-F]{32}$"}}
    range: {name: Range, in: header, description: One range of bytes. Any other is ignored., schema: {type: string}, example: bytes=0-1023}
    since: {name: since, in: query, description: This moment is included., schema: {$ref: "#/components/schemas/time"}}
    until: {name: until, in: query, description: This moment is not included., schema: {$ref: "#/components/schemas/time"}}
    camera: {name: camera, in: query, schema: {$ref: "#/components/schemas/name"}}
    zone: {name: zone, in: query, schema: {$ref: "#/components/schemas/name"}}
    line: {name: line, in: query, schema: {$ref: "#/components/schemas/name"}}
    label: {name: label, in: query, schema: {$ref: "#/components/schemas/name"}}

  responses:
    badQuery:
      description: The query is wrong, or its answer would be too large.
      content: {application/json: {schema: {$ref: "#/components/schemas/error"}}}
    noToken:
      description: The token is missing or wrong.
      content: {application/json: {schema: {$ref: "#/components/schemas/error"}}}
    otherSite:
      description: The `Host` or the `Origin` is not allowed.
      content: {application/json: {schema: {$ref: "#/components/schemas/error"}}}
    notFound:
      description: There is no such event or file, `history` is off, or `http.max_viewers` is 0.
      content: {application/json: {schema: {$ref: "#/components/schemas/error"}}}
    badRange:
      description: The range starts after the end of the file.
      content: {application/json: {schema: {$ref: "#/components/schemas/error"}}}
    unavailable:
      description: The history is busy, or cannot be read.
      content: {application/json: {schema: {$ref: "#/components/schemas/error"}}}

  schemas:
    name: {type: string, maxLength: 256, description: ASCII letters match in upper or lower case.}
    time:
      type: string
      maxLength: 64
      description: ISO 8601, in the box's time zone if it has no offset. Or `now`, `today`, `yesterday`, or an age such as `2h`.
      examples: ["2026-03-29T03:00:00+02:00", "2026-03-29", 7d]
    error:
      type: object
      required: [error]
      properties: {error: {type: string, description: "The cause, in words."}}
    event:
      type: object
      description: It also has the other fields of its type, which event.json describes. It has no `seq`.
      required: [id, camera, type, time, evidence]
      properties:
        id: {type: string, pattern: "^[0-9a-f]{32}$"}
        camera: {type: string}
        type: {type: string, enum: [entered, left, dwelling, crossed, alert, rule_error]}
        time: {type: string, format: date-time}
        label: {type: string}
        zone: {type: string}
        line: {type: string}
        rule: {type: string}
        evidence:
          type: object
          description: A key is absent if no such file is made, or until it is finished.
          properties:
            snapshot: {$ref: "#/components/schemas/evidence"}
            clip: {$ref: "#/components/schemas/evidence"}
    evidence:
      type: object
      oneOf: [{required: [bytes]}, {required: [problem]}]
      properties:
        bytes: {type: integer, minimum: 0, description: The size of the file.}
        offset: {type: [number, "null"], description: "In a clip: the seconds from its start to the event."}
        problem: {type: string, description: Why there is no file.}
    count:
      type: object
      required: [start, camera, kind, name, label, in, out, visits]
      properties:
        start: {type: string, format: date-time, description: "The start of the hour or day, with the offset of that moment."}
        camera: {type: string}
        kind: {type: string, enum: [line, zone]}
        name: {type: string, description: Of the line or zone.}
        label: {type: string}
        in: {type: integer, minimum: 0, description: 0 for a zone.}
        out: {type: integer, minimum: 0, description: 0 for a zone.}
        visits: {type: integer, minimum: 0, description: The visits that started. 0 for a line.}
