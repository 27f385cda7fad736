# Runs a script written for DeepSpeed, with no launcher of its own. From the root of the clone:
#
#   scripts/python-env deepspeed
#   nomad job run -var python=$PWD/.tools/python/deepspeed/bin/python example/deepspeed/job.nomad.hcl

variable "python" {
  description = "A Python that has DeepSpeed, on every client."
  default     = "python3"
}

job "deepspeed" {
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
        data        = file("example/deepspeed/train.py")
        destination = "local/train.py"
      }

      resources {
        memory = 1024
      }
    }
  }
}
