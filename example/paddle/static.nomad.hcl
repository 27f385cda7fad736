# PaddlePaddle on a fixed list of machines, without Consul. From the root of the clone:
#
#   scripts/python-env paddle
#   nomad job run -var python=$PWD/.tools/python/paddle/bin/python example/paddle/static.nomad.hcl

variable "python" {
  description = "A Python that has PaddlePaddle, on every client."
  default     = "python3"
}

variable "ips" {
  description = "The members' addresses, in rank order."
  type        = list(string)
  default     = ["127.0.0.1", "127.0.0.2"]
}

variable "start_port" {
  type    = number
  default = 6070
}

job "paddle-static" {
  type = "batch"

  dynamic "group" {
    for_each = var.ips
    labels   = ["member-${group.key}"]

    content {
      # The machine with this address, or any client of `elastic dev`.
      constraint {
        attribute = "${attr.unique.network.ip-address}"
        operator  = "set_contains_any"
        value     = "${group.value},127.0.0.1"
      }

      # Train on while a Nomad client is away. Nomad replaces a dead machine's member after this time.
      disconnect {
        lost_after = "2m"
        reconcile  = "keep_original"
      }

      task "train" {
        driver = "elastic"

        config {
          framework = "paddle"
          address   = group.value
          command   = var.python
          args      = ["local/train.py", "--checkpoint", "${NOMAD_TASK_DIR}/model.pdparams"]

          paddle {
            ips        = var.ips
            start_port = var.start_port
          }
        }

        template {
          data        = file("example/paddle/train.py")
          destination = "local/train.py"
        }

        resources {
          memory = 1024
        }
      }
    }
  }
}
