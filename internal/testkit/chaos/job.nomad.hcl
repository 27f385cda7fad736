variable "python" {}
variable "dir" {}

job "chaos" {
  type = "batch"

  group "workers" {
    count = 3

    constraint {
      distinct_hosts = true
    }

    restart {
      attempts = 10000
      delay    = "500ms"
      interval = "24h"
    }

    # Train on while a Nomad client is away. Nomad replaces a dead machine's member after this time.
    disconnect {
      lost_after = "2m"
      reconcile  = "keep_original"
    }

    task "train" {
      driver       = "elastic"
      kill_timeout = "45s"

      config {
        command      = var.python
        args         = ["${var.dir}/worker.py"]
        np           = "2:3"
        max_restarts = 10000
        ban_after    = 0
        preload      = ["torch", "torch._dynamo"]

        # For the rounds in which every holder is lost.
        state {
          dir   = "${var.dir}/state"
          every = "3s"
        }
      }

      env {
        SHARED = var.dir
        HOST   = "${node.unique.name}"
      }

      resources {
        cpu    = 500
        memory = 2048
      }
    }
  }
}
