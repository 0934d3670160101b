# For the Compose stack.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: postrider
    static_configs:
      - targets: [relay:9464]
