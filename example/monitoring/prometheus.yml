# Scrapes the driver on every Nomad client. Each client's plugin block needs:
#
#   metrics { address = "0.0.0.0:9464" }

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: elastic
    scrape_interval: 15s
    # Nomad's clients register themselves in Consul under this name.
    consul_sd_configs:
      - server: 127.0.0.1:8500
        services: [nomad-client]
    relabel_configs:
      - source_labels: [__address__]
        regex: '(.+):\d+'
        replacement: '${1}:9464'
        target_label: __address__
      - source_labels: [__meta_consul_node]
        target_label: node
