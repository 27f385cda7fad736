# Scrapes the driver on every Nomad client. Each client's plugin block needs:
#
#   metrics { address = "0.0.0.0:9464" }

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: elastic
    scrape_interval: 15s
    # Nomad's clients register themselves in Consul under this name. Give Consul
    # dns_config { enable_truncate = true }, or it answers with only three of them.
    dns_sd_configs:
      - names: [nomad-client.service.consul]
        type: A
        port: 9464
