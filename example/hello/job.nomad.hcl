job "hello" {
  type = "batch"
  group "workers" {
    count = 2
    task "train" {
      driver = "elastic"
      config {
        command = "sh"
        args    = ["-c", "echo hello from rank $RANK of $WORLD_SIZE"]
        nproc   = 2
      }
    }
  }
}
