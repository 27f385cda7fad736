# Trains until it is stopped, on as many of its members as are alive. From the root of the clone:
#
#   nomad job run -var python=$PWD/.tools/python/torch/bin/python example/pytorch/service.nomad.hcl
#   nomad job scale train-service 4
#   nomad job stop train-service

variable "python" {
  description = "A Python that has PyTorch, on every client."
  default     = "python3"
}

variable "checkpoints" {
  description = "A directory that every client shares and the task's user can write to."
  default     = "/tmp/train-service-checkpoints"
}

variable "preload" {
  description = "Modules to import ahead of each generation. [] turns that off."
  type        = list(string)
  default     = ["torch"]
}

job "train-service" {
  type = "service"

  # Nomad refuses to scale a job during a deployment, and a rolling one makes no sense for training.
  update {
    max_parallel = 0
  }

  group "workers" {
    count = 2

    # Train on while a Nomad client is away. Nomad replaces a dead machine's member after this time.
    disconnect {
      lost_after = "2m"
      reconcile  = "keep_original"
    }

    task "train" {
      driver = "elastic"

      # Above stop_grace, so that a member that is stopped has time to checkpoint.
      kill_timeout = "45s"

      config {
        command = var.python
        args    = ["local/train.py", "--checkpoints", var.checkpoints]
        np      = "1:8"
        preload = var.preload
      }

      template {
        data        = file("example/pytorch/train.py")
        destination = "local/train.py"
      }

      resources {
        cpu    = 500
        memory = 1024
      }
    }
  }
}
