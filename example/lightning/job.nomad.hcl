# Runs a script written for Lightning, with no launcher of its own. From the root of the clone:
#
#   scripts/python-env lightning
#   nomad job run -var python=$PWD/.tools/python/lightning/bin/python example/lightning/job.nomad.hcl

variable "python" {
  description = "A Python that has Lightning, on every client."
  default     = "python3"
}

job "lightning" {
  type = "batch"

  group "workers" {
    count = 2

    # Train on while a Nomad client is away. Nomad replaces a dead machine's member after this time.
    disconnect {
      lost_after = "2m"
      reconcile  = "keep_original"
    }

    task "train" {
      driver = "elastic"

      config {
        command = var.python
        args    = ["local/train.py"]

        # Resume from the newest step after a resize or a fault, with no edit to the script.
        state {}
      }

      template {
        data        = file("example/lightning/train.py")
        destination = "local/train.py"
      }

      resources {
        memory = 1024
      }
    }
  }
}
