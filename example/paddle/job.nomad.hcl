# Data-parallel PaddlePaddle on 2 to 4 members; try `nomad job scale paddle 3`.
# From the root of the clone:
#
#   scripts/python-env paddle
#   nomad job run -var python=$PWD/.tools/python/paddle/bin/python example/paddle/job.nomad.hcl

variable "python" {
  description = "A Python that has PaddlePaddle, on every client."
  default     = "python3"
}

variable "checkpoints" {
  description = "A directory that every client shares and the task's user can write to."
  default     = "/tmp"
}

variable "steps" {
  default = 1000
}

job "paddle" {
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
        framework = "paddle"
        np        = "2:4"
        command   = var.python
        args      = ["local/train.py", "--checkpoint", "${var.checkpoints}/${NOMAD_JOB_ID}.pdparams", "--steps", var.steps, "--pause", "0.05"]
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
