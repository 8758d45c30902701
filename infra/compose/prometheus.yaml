global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  # The rules and the dashboard take each job for one cluster.
  - job_name: sakia
    static_configs:
      - {targets: ["broker-a:9090"], labels: {zone: zone-a}}
      - {targets: ["broker-b:9090"], labels: {zone: zone-b}}
      - {targets: ["broker-c:9090"], labels: {zone: zone-c}}
