version: "2"

run:
  allow-parallel-runners: true
  timeout: 15m
  build-tags: [cgroup2, gpu]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - misspell
    - nolintlint
    - unconvert
  settings:
    # The layers of docs/architecture.md. Tests may reach across them.
    depguard:
      rules:
        base:
          list-mode: lax
          files: ["${base-path}/internal/base/**", "!$test"]
          allow:
            - nomad-driver-elastic/internal/base/
          deny:
            - {pkg: nomad-driver-elastic/, desc: "base imports no other layer"}
        core:
          list-mode: lax
          files: ["${base-path}/internal/core/**", "!$test"]
          allow:
            - nomad-driver-elastic/internal/base/
            - nomad-driver-elastic/internal/core/
          deny:
            - {pkg: nomad-driver-elastic/, desc: "core imports only base"}
            - {pkg: os, desc: "core does no I/O"}
            - {pkg: net/http, desc: "core does no I/O"}
            - {pkg: github.com/hashicorp/consul, desc: "core does no I/O"}
            - {pkg: github.com/hashicorp/nomad, desc: "core does no I/O"}
        cluster:
          list-mode: lax
          files: ["${base-path}/internal/cluster/**", "!$test"]
          allow:
            - nomad-driver-elastic/internal/base/
            - nomad-driver-elastic/internal/core/
            - nomad-driver-elastic/internal/cluster/
          deny:
            - {pkg: nomad-driver-elastic/, desc: "cluster imports only base and core"}
        host:
          list-mode: lax
          files: ["${base-path}/internal/host/**", "!$test"]
          allow:
            - nomad-driver-elastic/internal/base/
            - nomad-driver-elastic/internal/core/
            - nomad-driver-elastic/internal/host/
          deny:
            - {pkg: nomad-driver-elastic/, desc: "host imports only base and core"}
        nomadplugin:
          list-mode: lax
          files: ["${base-path}/internal/nomadplugin/**", "!$test"]
          allow:
            - nomad-driver-elastic/internal/base/
            - nomad-driver-elastic/internal/nomadplugin
          deny:
            - {pkg: nomad-driver-elastic/, desc: "nomadplugin imports only base"}
        agent:
          list-mode: lax
          files: ["${base-path}/internal/agent/**", "!$test"]
          allow:
            - nomad-driver-elastic/internal/base/
            - nomad-driver-elastic/internal/core/
            - nomad-driver-elastic/internal/cluster/
            - nomad-driver-elastic/internal/host/
            - nomad-driver-elastic/internal/agent/
            - nomad-driver-elastic/python
          deny:
            - {pkg: nomad-driver-elastic/, desc: "the agent imports only the layers below it"}
        agent-api:
          list-mode: lax
          files: ["${base-path}/internal/agent/api/**", "!$test"]
          allow:
            - nomad-driver-elastic/internal/base/
            - nomad-driver-elastic/internal/core/
            - nomad-driver-elastic/internal/cluster/
            - nomad-driver-elastic/internal/host/
            - nomad-driver-elastic/internal/agent/api
          deny:
            - {pkg: nomad-driver-elastic/, desc: "the driver imports agent/api, so it takes nothing else of the agent"}
        device:
          list-mode: lax
          files: ["${base-path}/internal/device/**", "!$test"]
          allow:
            - nomad-driver-elastic/internal/base/
            - nomad-driver-elastic/internal/core/
            - nomad-driver-elastic/internal/host/
            - nomad-driver-elastic/internal/device
            - nomad-driver-elastic/internal/nomadplugin
          deny:
            - {pkg: nomad-driver-elastic/, desc: "device imports only the layers below it"}
        dev:
          list-mode: lax
          files: ["${base-path}/internal/dev/**", "!$test"]
          allow:
            - nomad-driver-elastic/internal/base/
            - nomad-driver-elastic/internal/core/
            - nomad-driver-elastic/internal/cluster/
            - nomad-driver-elastic/internal/host/
            - nomad-driver-elastic/internal/dev/
          deny:
            - {pkg: nomad-driver-elastic/, desc: "dev imports only the layers below it"}
        cli:
          list-mode: lax
          files: ["${base-path}/internal/cli/**", "!$test"]
          allow:
            - nomad-driver-elastic/internal/base/
            - nomad-driver-elastic/internal/core/
            - nomad-driver-elastic/internal/cluster/
            - nomad-driver-elastic/internal/cli
            - nomad-driver-elastic/internal/dev/
          deny:
            - {pkg: nomad-driver-elastic/, desc: "cli imports only base, core, cluster and dev"}
        driver:
          list-mode: lax
          files: ["${base-path}/driver/**", "!$test"]
          allow:
            - nomad-driver-elastic/internal/base/
            - nomad-driver-elastic/internal/core/
            - nomad-driver-elastic/internal/cluster/
            - nomad-driver-elastic/internal/host/
            - nomad-driver-elastic/internal/agent/api
            - nomad-driver-elastic/internal/nomadplugin
            - nomad-driver-elastic/driver/
          deny:
            - {pkg: nomad-driver-elastic/, desc: "of the agent, the driver imports only agent/api"}
        shipped:
          list-mode: lax
          files: ["$all", "!$test", "!${base-path}/internal/testkit/**", "!${base-path}/bench/**", "!${base-path}/e2e/**"]
          deny:
            - {pkg: nomad-driver-elastic/internal/testkit, desc: "nothing that ships imports a test rig"}
        generated-types:
          list-mode: lax
          files: ["$all", "!$test", "!${base-path}/internal/nomadplugin/**", "!${base-path}/e2e/**"]
          deny:
            - {pkg: nomad-driver-elastic/internal/nomadplugin/pb, desc: "use the plain types of nomadplugin"}
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
