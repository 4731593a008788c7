# Prometheus alerting rules for the scrape job `falconet`. List this file under `rule_files`.
groups:
  - name: falconet
    rules:
      - alert: FalconetUnreachable
        expr: up{job="falconet"} == 0
        for: 2m
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: FalconetStalled
        expr: falconet_stalled == 1
        for: 2m
        annotations: {summary: "{{ $labels.instance }} cannot start its pipeline process, and needs a restart"}
      - alert: FalconetCameraDown
        expr: sum without (state) (falconet_camera_state{state=~"down|connecting"}) > 0
        for: 2m
        annotations: {summary: "{{ $labels.instance }}: camera {{ $labels.camera }} is down"}
      - alert: FalconetCameraTampered
        expr: falconet_camera_tampered == 1 # the agent has already waited for `tamper.after`
        annotations: {summary: "{{ $labels.instance }}: camera {{ $labels.camera }} is {{ $labels.kind }}"}
      - alert: FalconetStreamDown
        expr: falconet_camera_stream_failing == 1
        for: 5m
        annotations: {summary: "{{ $labels.instance }}: camera {{ $labels.camera }} uses only one of its two streams"}
      - alert: FalconetModelDown
        expr: falconet_model_state{state="ready"} == 0
        for: 15m # a first compile can take minutes
        annotations: {summary: "{{ $labels.instance }}: model {{ $labels.model }} is not ready"}
      - alert: FalconetDeviceDown
        expr: falconet_placement_ready{role="pool"} == 0
        for: 15m
        annotations: {summary: "{{ $labels.instance }}: {{ $labels.model }} is not on {{ $labels.device }}"}
      - alert: FalconetSlowerDevice
        expr: falconet_model_on_slower_device == 1
        for: 15m
        annotations: {summary: "{{ $labels.instance }}: model {{ $labels.model }} has moved to a slower device"}
      - alert: FalconetWorkersRestarting
        expr: increase(falconet_model_restarts_total[15m]) >= 3
        annotations: {summary: "{{ $labels.instance }}: the workers of {{ $labels.model }} keep dying"}
      - alert: FalconetDecodingBehind
        expr: rate(falconet_camera_dropped_frames_total[5m]) > 0
        for: 15m
        annotations: {summary: "{{ $labels.instance }} cannot decode {{ $labels.camera }} fast enough"}
      - alert: FalconetBrokerDown
        expr: falconet_broker_connected == 0
        for: 5m
        annotations: {summary: "{{ $labels.instance }} has no broker"}
      - alert: FalconetLosingMessages
        expr: increase(falconet_outbox_dropped_total[15m]) > 0 or falconet_outbox_failing == 1
        annotations: {summary: "{{ $labels.instance }}: the outbox is full or cannot be written"}
      - alert: FalconetConfigRolledBack
        expr: increase(falconet_config_changes_total{status="rolled_back"}[1h]) > 0
        annotations: {summary: "{{ $labels.instance }} has rolled a config back"}
