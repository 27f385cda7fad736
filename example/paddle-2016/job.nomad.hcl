# What Paddle's ssh cluster script of 2016 did: a `paddle pserver` and a `paddle train` on each host,
# both in a copy of one workspace. It needs that release's paddle command, and a host volume "data".
#
#   nomad job run -var workspace=https://example.com/workspace.tar.gz example/paddle-2016/job.nomad.hcl

variable "workspace" {
  description = "An archive with trainer_config.py and what that needs (--job_dispatch_package)."
  type        = string
}

variable "paddle" {
  default = "paddle"
}

variable "hosts" {
  type    = number
  default = 2
}

variable "port" {
  description = "The first of the servers' four ports."
  type        = number
  default     = 7164
}

locals {
  common = [
    "--num_gradient_servers=@{world_size:trainer}", "--nics=@{interface}", "--port=@{port:pserver}",
    "--ports_num=2", "--ports_num_for_sparse=2", "--comment=a value with spaces",
  ]
  args = {
    pserver = concat(["pserver"], local.common)
    trainer = concat(["train"], local.common, [
      "--pservers=@{hosts:pserver}", "--trainer_id=@{role_rank}", "--local=0", "--config=trainer_config.py",
    ])
  }
}

job "paddle-2016" {
  type = "batch"

  dynamic "group" {
    for_each = local.args
    labels   = [group.key]

    content {
      count = var.hosts

      constraint {
        distinct_hosts = true
      }

      # What is already on the hosts (--job_workspace).
      volume "data" {
        type      = "host"
        source    = "data"
        read_only = true
      }

      # Train on while a Nomad client is away. Nomad replaces a dead machine's member after this time.
      disconnect {
        lost_after = "2m"
        reconcile  = "keep_original"
      }

      task "paddle" {
        driver = "elastic"

        config {
          framework = "paddle"
          role      = group.key
          command   = var.paddle
          args      = group.value
          work_dir  = "local"

          # These programs expect the same port on every server.
          paddle {
            start_port = var.port
          }
        }

        artifact {
          source      = var.workspace
          destination = "local"
        }

        volume_mount {
          volume      = "data"
          destination = "local/data"
          read_only   = true
        }
      }
    }
  }
}
