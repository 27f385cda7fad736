# promtool test rules alerts_test.yml
rule_files: [alerts.yml]

tests:
  - name: a short resize is quiet, a long wait is not
    interval: 1m
    input_series:
      - series: elastic_training{namespace="default", nomad_job="resized", instance="a"}
        values: 1 0 1+0x10
      - series: elastic_training{namespace="default", nomad_job="stuck", instance="a"}
        values: 1 0+0x10
    alert_rule_test:
      - eval_time: 8m
        alertname: ElasticJobNotTraining
        exp_alerts:
          - exp_labels: {severity: page, namespace: default, nomad_job: stuck}
            exp_annotations: {summary: stuck has not trained for 5 minutes, look: elastic status -n default stuck}

  - name: a failed task pages only if its job has gone too
    interval: 1m
    input_series:
      - series: elastic_task_failure_timestamp_seconds{namespace="default", nomad_job="survived", instance="a"}
        values: 1+0x10
      - series: elastic_local_members{namespace="default", nomad_job="survived", state="training", instance="b"}
        values: 1+0x10
      - series: elastic_task_failure_timestamp_seconds{namespace="default", nomad_job="dead", instance="a"}
        values: 1+0x10
    alert_rule_test:
      - eval_time: 5m
        alertname: ElasticJobFailed
        exp_alerts:
          - exp_labels: {severity: page, namespace: default, nomad_job: dead}
            exp_annotations: {summary: dead has failed, look: elastic logs --cause -n default dead}

  - name: a budget of 0 is not a spent one
    interval: 1m
    input_series:
      - {series: 'elastic_restart_budget{namespace="default", nomad_job="strict"}', values: 0 0}
      - {series: 'elastic_restart_budget_used{namespace="default", nomad_job="strict"}', values: 0 0}
      - {series: 'elastic_restart_budget{namespace="default", nomad_job="flaky"}', values: 3 3}
      - {series: 'elastic_restart_budget_used{namespace="default", nomad_job="flaky"}', values: 2 3}
    alert_rule_test:
      - eval_time: 1m
        alertname: ElasticRestartBudgetSpent
        exp_alerts:
          - exp_labels: {severity: warning, namespace: default, nomad_job: flaky}
            exp_annotations: {summary: The next failure ends flaky}

  - name: resizes are not churn, and spares do not make a job undersized
    interval: 1m
    input_series:
      - {series: 'elastic_restarts_total{namespace="default", nomad_job="full", cause="resize"}', values: 0+1x40}
      - {series: 'elastic_members{namespace="default", nomad_job="full", role="trainer"}', values: 4+0x40}
      - {series: 'elastic_np_max{namespace="default", nomad_job="full", role="trainer"}', values: 4+0x40}
      - {series: 'elastic_wanted_members{namespace="default", nomad_job="full", role="trainer"}', values: 5+0x40}
      - {series: 'elastic_restarts_total{namespace="default", nomad_job="spot", cause="lost"}', values: 0+1x40}
      - {series: 'elastic_members{namespace="default", nomad_job="spot", role="trainer"}', values: 2+0x40}
      - {series: 'elastic_np_max{namespace="default", nomad_job="spot", role="trainer"}', values: 4+0x40}
      - {series: 'elastic_wanted_members{namespace="default", nomad_job="spot", role="trainer"}', values: 4+0x40}
    alert_rule_test:
      - eval_time: 35m
        alertname: ElasticJobChurning
        exp_alerts:
          - exp_labels: {severity: warning, namespace: default, nomad_job: spot}
            exp_annotations: {summary: spot has restarted more than 5 times in 30 minutes}
      - eval_time: 35m
        alertname: ElasticJobUndersized
        exp_alerts:
          - exp_labels: {severity: warning, namespace: default, nomad_job: spot, role: trainer}
            exp_annotations: {summary: spot has had fewer members of role trainer than it could use for 30 minutes}
