# Read by packaging/dist, in a folder that is laid out like the archive.
name: nomad-driver-elastic
version: ${VERSION}
arch: ${ARCH}
platform: linux
section: admin
maintainer: The nomad-driver-elastic project
license: Apache-2.0
description: |
  Nomad task driver and device plugin for elastic training
  Runs PyTorch and other frameworks' workers, and re-forms them when members come and go.
suggests:
  - nomad
  - consul
contents:
  - src: plugins/*
    dst: /opt/nomad/data/plugins/
  - src: elastic
    dst: /usr/bin/elastic
  - src: example
    dst: /usr/share/nomad-driver-elastic/example
    type: tree
  - src: docs
    dst: /usr/share/doc/nomad-driver-elastic/docs
    type: tree
  - src: README.md
    dst: /usr/share/doc/nomad-driver-elastic/README.md
  - src: LICENSE
    dst: /usr/share/doc/nomad-driver-elastic/copyright
