# Sums across JAX processes. From the root of the clone:
#
#   scripts/python-env jax
#   nomad job run -var python=$PWD/.tools/python/jax/bin/python example/jax/job.nomad.hcl

variable "python" {
  description = "A Python that has JAX, on every client."
  default     = "python3"
}

job "jax" {
  type = "batch"

  group "workers" {
    count = 3

    # Train on while a Nomad client is away. Nomad replaces a dead machine's member after this time.
    disconnect {
      lost_after = "2m"
      reconcile  = "keep_original"
    }

    task "train" {
      driver = "elastic"

      config {
        framework = "jax"
        command   = var.python
        args      = ["local/sum.py"]
      }

      template {
        data        = file("example/jax/sum.py")
        destination = "local/sum.py"
      }

      resources {
        memory = 1024
      }
    }
  }
}
