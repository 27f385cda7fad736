# DI-engine processes exchange messages. From the root of the clone:
#
#   scripts/python-env di-engine
#   nomad job run -var ditask=$PWD/.tools/python/di-engine/bin/ditask example/di-engine/job.nomad.hcl

variable "ditask" {
  description = "DI-engine's ditask command, on every client."
  default     = "ditask"
}

variable "topology" {
  description = "mesh or star"
  default     = "mesh"
}

job "di-engine" {
  type = "batch"

  group "workers" {
    count = 3

    # Train on while a Nomad client is away. Nomad replaces a dead machine's member after this time.
    disconnect {
      lost_after = "2m"
      reconcile  = "keep_original"
    }

    task "train" {
      driver = "elastic"

      config {
        framework = "di-engine"
        command   = var.ditask
        args      = ["--package", "local", "--main", "exchange.main"]

        di_engine {
          topology = var.topology
        }
      }

      template {
        data        = file("example/di-engine/exchange.py")
        destination = "local/exchange.py"
      }

      resources {
        memory = 1024
      }
    }
  }
}
