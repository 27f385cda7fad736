"""Linear regression on Paddle's parameter servers. Servers and trainers run this same script."""

import numpy as np
import paddle
from paddle.distributed import fleet

TRUE_WEIGHTS = np.array([[2.0], [-3.0], [0.5], [1.0]], dtype="float32")

paddle.enable_static()
fleet.init(is_collective=False)

inputs = paddle.static.data("inputs", [None, 4], "float32")
targets = paddle.static.data("targets", [None, 1], "float32")
predictions = paddle.static.nn.fc(inputs, 1)
loss = paddle.mean(paddle.nn.functional.square_error_cost(predictions, targets))

strategy = fleet.DistributedStrategy()
strategy.a_sync = True
strategy.a_sync_configs = {"k_steps": 10}  # Exchange changes with the servers every 10 steps.
fleet.distributed_optimizer(paddle.optimizer.SGD(0.02), strategy).minimize(loss)

if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
else:
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    random = np.random.default_rng(fleet.worker_index())
    for _ in range(1000):
        batch = random.standard_normal((32, 4), dtype="float32")
        executor.run(feed={"inputs": batch, "targets": batch @ TRUE_WEIGHTS})
    (weights,) = executor.run(
        feed={"inputs": np.eye(4, dtype="float32"), "targets": TRUE_WEIGHTS}, fetch_list=[predictions]
    )
    print(f"trainer {fleet.worker_index()} of {fleet.worker_num()} learned", *(f"{w:.1f}" for w in weights.flat))
    fleet.stop_worker()
