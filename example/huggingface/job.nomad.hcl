# Fine-tunes distilgpt2 with Hugging Face's Trainer. From the root of the clone:
#
#   scripts/python-env huggingface
#   nomad job run -var python=$PWD/.tools/python/huggingface/bin/python example/huggingface/job.nomad.hcl
#   nomad job scale finetune 3
#   elastic status finetune

variable "python" {
  description = "A Python that has PyTorch, transformers and accelerate, on every client."
  default     = "python3"
}

variable "model" {
  description = "A name on the Hub, which each member downloads, or a directory on every client."
  default     = "distilbert/distilgpt2"
}

variable "checkpoints" {
  description = "A directory that every client shares and the task's user can write to."
  default     = "/tmp/finetune-checkpoints"
}

variable "steps" {
  default = 300
}

job "finetune" {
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
        args    = ["local/train.py", "--model", var.model, "--checkpoints", var.checkpoints, "--steps", var.steps]
        preload = ["auto"]

        # The Trainer carries on from its last step after a resize or a fault, with no edit to the script.
        state {}
      }

      dynamic "template" {
        for_each = ["train.py", "model.py", "data.py"]

        content {
          data        = file("example/huggingface/${template.value}")
          destination = "local/${template.value}"
        }
      }

      # This holds the worker, copies of its state, and the interpreter that waits for the next generation.
      resources {
        cpu    = 500
        memory = 3072
      }
    }
  }
}
