# Every node of a job reports the whole run, hence the max by job.
groups:
  - name: elastic
    rules:
      - alert: ElasticJobNotTraining
        expr: min by (namespace, nomad_job) (elastic_training) == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: '{{ $labels.nomad_job }} has not trained for 5 minutes'
          look: 'elastic status -n {{ $labels.namespace }} {{ $labels.nomad_job }}'

      - alert: ElasticJobFailed
        # A task failed, and no member of its job is left anywhere.
        expr: |
          max by (namespace, nomad_job) (elastic_task_failure_timestamp_seconds) > time() - 900
          unless on (namespace, nomad_job) elastic_local_members
        for: 2m
        labels: {severity: page}
        annotations:
          summary: '{{ $labels.nomad_job }} has failed'
          look: 'elastic logs --cause -n {{ $labels.namespace }} {{ $labels.nomad_job }}'

      - alert: ElasticRestartBudgetSpent
        expr: max by (namespace, nomad_job) (elastic_restart_budget_used > 0 and elastic_restart_budget_used >= elastic_restart_budget)
        labels: {severity: warning}
        annotations:
          summary: 'The next failure ends {{ $labels.nomad_job }}'

      - alert: ElasticJobChurning
        expr: max by (namespace, nomad_job) (sum without (cause) (increase(elastic_restarts_total{cause!~"resize|left"}[30m]))) > 5
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.nomad_job }} has restarted more than 5 times in 30 minutes'

      - alert: ElasticJobUndersized
        expr: max by (namespace, nomad_job, role) (elastic_members < elastic_np_max and elastic_members < elastic_wanted_members)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.nomad_job }} has had fewer members of role {{ $labels.role }} than it could use for 30 minutes'

      - alert: ElasticDriverDown
        expr: up{job="elastic"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The driver at {{ $labels.instance }} does not answer'
