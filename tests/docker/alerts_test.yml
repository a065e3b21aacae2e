# For `promtool test rules`. Each alert fires for the instance in trouble, and only after its wait.
rule_files:
  - ../../docker/prometheus/alerts.yml
evaluation_interval: 1m

tests:
  - name: down
    interval: 1m
    input_series:
      - series: up{job="pointserve", instance="gone"}
        values: 1 1 0x10
      - series: up{job="pointserve", instance="restarted"}
        values: 1 1 0 0 1x10
    alert_rule_test:
      - {alertname: PointserveDown, eval_time: 3m}
      - alertname: PointserveDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: pointserve, instance: gone}
            exp_annotations: {summary: pointserve does not answer Prometheus.}

  - name: no target at all
    interval: 1m
    alert_rule_test:
      - alertname: PointserveDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: pointserve}
            exp_annotations: {summary: pointserve does not answer Prometheus.}

  - name: not ready
    interval: 1m
    input_series:
      - series: pointserve_ready{instance="stuck"}
        values: 0x15
      - series: pointserve_ready{instance="compiling"}
        values: 0x3 1x12
    alert_rule_test:
      - {alertname: PointserveNotReady, eval_time: 3m}
      - alertname: PointserveNotReady
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: stuck}
            exp_annotations:
              summary: pointserve is running but takes no requests. Its log says why.

  - name: a loop of failed starts
    interval: 1m
    input_series:
      - series: up{job="pointserve", instance="looping"}
        values: 1 1 1 0 1 1 1 0 1 1 1 0 1 1
      - series: pointserve_ready{job="pointserve", instance="looping"}
        values: 0 0 0 stale 0 0 0 stale 0 0 0 stale 0 0
      - series: process_start_time_seconds{job="pointserve", instance="looping"}
        values: 0 0 0 stale 240 240 240 stale 480 480 480 stale 720 720
      - series: process_start_time_seconds{job="pointserve", instance="upgraded"}
        values: 0x5 360x7
    alert_rule_test:
      - {alertname: PointserveDown, eval_time: 13m}
      - {alertname: PointserveNotReady, eval_time: 13m}
      - {alertname: PointserveRestarting, eval_time: 9m}
      - alertname: PointserveRestarting
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: pointserve, instance: looping}
            exp_annotations: {summary: pointserve has restarted 3 times in 15 minutes.}

  - name: errors and refusals
    interval: 1m
    input_series:
      - series: pointserve_requests_total{instance="failing", route="/v1/segment", status="200"}
        values: 0+90x15
      - series: pointserve_requests_total{instance="failing", route="/v1/segment", status="500"}
        values: 0+10x15
      - series: pointserve_requests_total{instance="failing", route="/healthz", status="200"}
        values: 0+1000x15
      - series: pointserve_requests_total{instance="full", route="/v1/segment", status="200"}
        values: 0+80x15
      - series: pointserve_requests_total{instance="full", route="/v1/segment", status="429"}
        values: 0+20x15
      - series: pointserve_requests_total{instance="well", route="/v1/segment", status="200"}
        values: 0+500x15
      - series: pointserve_requests_total{instance="well", route="/v1/segment", status="422"}
        values: 0+500x15
      - series: pointserve_requests_total{instance="well", route="/v1/segment", status="429"}
        values: 0+1x15
      - series: pointserve_requests_total{instance="well", route="/v1/segment", status="500"}
        values: 0+1x15
      - series: pointserve_requests_total{instance="well", route="/readyz", status="503"}
        values: 0+500x15
      - series: pointserve_requests_total{instance="idle", route="/v1/segment", status="500"}
        values: 7x15
    alert_rule_test:
      - {alertname: PointserveErrors, eval_time: 4m}
      - alertname: PointserveErrors
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: failing}
            exp_annotations: {summary: 10% of requests fail with a server error.}
      - {alertname: PointserveRefusing, eval_time: 4m}
      - alertname: PointserveRefusing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: full}
            exp_annotations: {summary: 20% of requests are refused for want of room.}

  - name: latency
    interval: 1m
    input_series:
      - series: pointserve_request_duration_seconds_bucket{instance="a", model="slow", le="5.0"}
        values: 0+80x15
      - series: pointserve_request_duration_seconds_bucket{instance="a", model="slow", le="10.0"}
        values: 0+100x15
      - series: pointserve_request_duration_seconds_bucket{instance="a", model="slow", le="+Inf"}
        values: 0+100x15
      - series: pointserve_request_duration_seconds_bucket{instance="a", model="quick", le="5.0"}
        values: 0+99x15
      - series: pointserve_request_duration_seconds_bucket{instance="a", model="quick", le="10.0"}
        values: 0+100x15
      - series: pointserve_request_duration_seconds_bucket{instance="a", model="quick", le="+Inf"}
        values: 0+100x15
    alert_rule_test:
      - {alertname: PointserveSlow, eval_time: 8m}
      - alertname: PointserveSlow
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: slow}
            exp_annotations: {summary: One request in twenty to slow takes over 5 s.}

  - name: saturation
    interval: 1m
    input_series:
      - series: pointserve_requests_in_flight{instance="many"}
        values: 250x15
      - series: pointserve_requests_in_flight_limit{instance="many"}
        values: 256x15
      - series: pointserve_buffered_bytes{instance="large"}
        values: 900x15
      - series: pointserve_buffered_limit_bytes{instance="large"}
        values: 1000x15
      - series: pointserve_buffered_points{instance="dense"}
        values: 900x15
      - series: pointserve_buffered_points_limit{instance="dense"}
        values: 1000x15
      - series: pointserve_reserved_memory_bytes{instance="tight"}
        values: 900x15
      - series: pointserve_reserved_memory_limit_bytes{instance="tight"}
        values: 1000x15
      - series: pointserve_requests_in_flight{instance="burst"}
        values: 0x5 256 256 0x8
      - series: pointserve_requests_in_flight_limit{instance="burst"}
        values: 256x15
    alert_rule_test:
      - {alertname: PointserveSaturated, eval_time: 4m}
      - alertname: PointserveSaturated
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: many}
            exp_annotations: &saturated
              summary: pointserve is near its limit of requests, bytes, points or memory.
          - exp_labels: {severity: warning, instance: large}
            exp_annotations: *saturated
          - exp_labels: {severity: warning, instance: dense}
            exp_annotations: *saturated
          - exp_labels: {severity: warning, instance: tight}
            exp_annotations: *saturated

  - name: a broken version
    interval: 1m
    input_series:
      - series: pointserve_model_load_failed{model="broken"}
        values: 0 1x15
      - series: pointserve_model_load_failed{model="copied"}
        values: 0x6 1 1 0x7
    alert_rule_test:
      - {alertname: PointserveModelBroken, eval_time: 4m}
      - alertname: PointserveModelBroken
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, model: broken}
            exp_annotations:
              summary: The new version of broken cannot be loaded. /v1/models says why.
