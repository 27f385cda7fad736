# Two trainers and two parameter servers, which are stopped when the trainers end.
# From the root of the clone:
#
#   scripts/python-env paddle-ps
#   nomad job run -var python=$PWD/.tools/python/paddle-ps/bin/python example/paddle-ps/job.nomad.hcl

variable "python" {
  description = "A Python that has PaddlePaddle with its parameter server, on every client."
  default     = "python3"
}

job "paddle-ps" {
  type = "batch"

  dynamic "group" {
    for_each = { pserver = 2, trainer = 2 }
    labels   = [group.key]

    content {
      count = group.value

      # Train on while a Nomad client is away. Nomad replaces a dead machine's member after this time.
      disconnect {
        lost_after = "2m"
        reconcile  = "keep_original"
      }

      task "train" {
        driver = "elastic"

        config {
          framework = "paddle"
          role      = group.key
          command   = var.python
          args      = ["local/train.py"]
        }

        env {
          # Paddle 3 runs parameter servers only on its older kind of program.
          FLAGS_enable_pir_api = "0"
        }

        template {
          data        = file("example/paddle-ps/train.py")
          destination = "local/train.py"
        }

        resources {
          memory = 1024
        }
      }
    }
  }
}
