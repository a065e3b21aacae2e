global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: pointserve
    authorization:
      credentials_file: /run/scrape-key
    static_configs:
      - targets: ["pointserve:8000"]
