# Runs a script written for Accelerate, with no launcher of its own. From the root of the clone:
#
#   scripts/python-env accelerate
#   nomad job run -var python=$PWD/.tools/python/accelerate/bin/python example/accelerate/job.nomad.hcl

variable "python" {
  description = "A Python that has Accelerate, on every client."
  default     = "python3"
}

job "accelerate" {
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
      }

      template {
        data        = file("example/accelerate/train.py")
        destination = "local/train.py"
      }

      resources {
        memory = 1024
      }
    }
  }
}
