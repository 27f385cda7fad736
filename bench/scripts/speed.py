"""Trains in short turns, as the benchmark asks, and answers with its steps a second."""

import os
import socket
import time

import torch

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
inputs, targets = torch.randn(64, 256), torch.randn(64, 1)


def train(seconds: float, lines_a_second: float) -> float:
    began = time.perf_counter()
    steps = lines = 0
    while (elapsed := time.perf_counter() - began) < seconds:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        steps += 1
        while lines < elapsed * lines_a_second:
            print(f"step {steps:8d} line {lines:8d} loss 0.123456 accuracy 0.654321 learning rate 0.000100")
            lines += 1
    return steps / elapsed


with socket.create_connection(("127.0.0.1", int(os.environ["BENCH_PORT"]))) as connection:
    channel = connection.makefile("rw")
    print(os.getpid(), file=channel, flush=True)
    for request in channel:
        print(train(*map(float, request.split())), file=channel, flush=True)
