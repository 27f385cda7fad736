# The chief trains through a worker and a parameter server, which are stopped when it ends.
# From the root of the clone:
#
#   scripts/python-env tensorflow
#   nomad job run -var python=$PWD/.tools/python/tensorflow/bin/python example/tensorflow/ps.nomad.hcl

variable "python" {
  description = "A Python that has TensorFlow, on every client."
  default     = "python3"
}

job "tensorflow-ps" {
  type = "batch"

  dynamic "group" {
    for_each = { chief = 1, worker-server = 1, ps = 1 }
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
          framework = "tensorflow"
          role      = group.key
          command   = var.python
          args      = ["local/ps.py"]
        }

        template {
          data        = file("example/tensorflow/ps.py")
          destination = "local/ps.py"
        }

        resources {
          memory = 1024
        }
      }
    }
  }
}
