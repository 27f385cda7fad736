# A job that nomad-autoscaler grows while the cluster has room, and shrinks when another job is waiting for members.
# It needs the autoscaler with its prometheus plugin. From the root of the clone:
#
#   nomad job run -var python=$PWD/.tools/python/torch/bin/python example/monitoring/autoscaled.nomad.hcl

variable "python" {
  description = "A Python that has PyTorch, on every client."
  default     = "python3"
}

job "backfill" {
  # Scaling a finished batch job would run it again.
  type     = "service"
  priority = 20

  # Nomad refuses to scale a job during a deployment.
  update {
    max_parallel = 0
  }

  group "workers" {
    count = 2

    scaling {
      enabled = true
      min     = 1
      max     = 8

      policy {
        # Each resize costs a checkpoint and a restart.
        cooldown            = "10m"
        evaluation_interval = "1m"

        check "room" {
          source       = "prometheus"
          query_window = "1m"

          # One member fewer while any other job cannot train, and otherwise one more.
          query = <<-QUERY
            max(elastic_members{nomad_job="backfill"} > 0)
            + (-group(elastic_training{nomad_job!="backfill"} == 0) or vector(1))
          QUERY

          strategy "pass-through" {}
        }
      }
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
        command = var.python
        args    = ["local/train.py", "--checkpoints", "/tmp/backfill-checkpoints"]
        np      = "1:8"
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
