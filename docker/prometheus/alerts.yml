groups:
  - name: pointserve
    rules:
      - alert: PointserveDown
        expr: up{job="pointserve"} == 0 or absent(up{job="pointserve"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: pointserve does not answer Prometheus.

      - alert: PointserveNotReady
        expr: pointserve_ready == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: pointserve is running but takes no requests. Its log says why.

      # A server that is restarted after each failure is never down or unready for long.
      - alert: PointserveRestarting
        expr: changes(process_start_time_seconds{job="pointserve"}[15m]) > 2
        labels:
          severity: critical
        annotations:
          summary: pointserve has restarted {{ $value }} times in 15 minutes.

      # A bad file is the client's error, and a probe during warm-up is nobody's.
      - alert: PointserveErrors
        expr: |
          sum by (instance) (rate(pointserve_requests_total{route=~"/v[12]/.*", status=~"5.."}[5m]))
            / sum by (instance) (rate(pointserve_requests_total{route=~"/v[12]/.*"}[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail with a server error."

      - alert: PointserveSlow
        expr: |
          histogram_quantile(0.95, sum by (instance, model, le) (
            rate(pointserve_request_duration_seconds_bucket{model!=""}[5m])
          )) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: One request in twenty to {{ $labels.model }} takes over 5 s.

      - alert: PointserveRefusing
        expr: |
          sum by (instance) (rate(pointserve_requests_total{status="429"}[5m]))
            / sum by (instance) (rate(pointserve_requests_total{route=~"/v[12]/.*"}[5m])) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are refused for want of room."

      - alert: PointserveSaturated
        expr: |
          avg_over_time(pointserve_requests_in_flight[5m]) / pointserve_requests_in_flight_limit > 0.8
            or avg_over_time(pointserve_buffered_bytes[5m]) / pointserve_buffered_limit_bytes > 0.8
            or avg_over_time(pointserve_buffered_points[5m]) / pointserve_buffered_points_limit > 0.8
            or avg_over_time(pointserve_reserved_memory_bytes[5m])
              / pointserve_reserved_memory_limit_bytes > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: pointserve is near its limit of requests, bytes, points or memory.

      # The wait is for a copy that is still under way.
      - alert: PointserveModelBroken
        expr: pointserve_model_load_failed == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The new version of {{ $labels.model }} cannot be loaded. /v1/models says why.
