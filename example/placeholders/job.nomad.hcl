# A program that knows no framework gets its rank and its peers as arguments. From the root of the clone:
#
#   nomad job run example/placeholders/job.nomad.hcl

variable "python" {
  default = "python3"
}

job "placeholders" {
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
        framework = "none"
        nproc     = 2
        command   = var.python
        args      = ["local/gather.py", "@{rank}", "@{world_size}", "@{master_addr}", "@{master_port}"]
      }

      template {
        data        = file("example/placeholders/gather.py")
        destination = "local/gather.py"
      }

      resources {
        memory = 128
      }
    }
  }
}
