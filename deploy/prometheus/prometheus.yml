# Keep the job for the side that this machine runs. The rules expect these job names.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - sitecal.rules.yml

scrape_configs:
  - job_name: sitecal-coordinator
    static_configs:
      - targets: ["127.0.0.1:9464"]
  - job_name: sitecal-site
    static_configs:
      - targets: ["127.0.0.1:9465"]
