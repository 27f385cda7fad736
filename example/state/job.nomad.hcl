# Keeps its training state in the members' memory. From the root of the clone:
#
#   nomad job run -var python=$PWD/.tools/python/torch/bin/python example/state/job.nomad.hcl
#   nomad job scale train 4

variable "python" {
  description = "A Python that has PyTorch, on every client."
  default     = "python3"
}

variable "steps" {
  default = 2000
}

variable "preload" {
  description = "Modules to import ahead of each generation. [] turns that off."
  type        = list(string)
  default     = ["auto"]
}

job "train" {
  type = "batch"

  group "workers" {
    count = 2

    # Replace a member that dies at once, and not after Nomad's 15 s.
    restart {
      attempts = 3
      delay    = "1s"
    }

    # Train on while a Nomad client is away. Nomad replaces a dead machine's member after this time.
    disconnect {
      lost_after = "2m"
      reconcile  = "keep_original"
    }

    task "train" {
      driver = "elastic"

      # Above stop_grace, so that a member that is scaled away has time to hand its state on.
      kill_timeout = "45s"

      config {
        command = var.python
        args    = ["local/train.py", var.steps]
        preload = var.preload

        # With a dir in this block, the state also outlives the loss of every member.
        state {}
      }

      template {
        data        = file("example/state/train.py")
        destination = "local/train.py"
      }

      resources {
        cpu    = 500
        memory = 1024
      }
    }
  }
}
