"""Stands in for a Paddle server, which listens when the test lets it, and for a trainer, which needs them all."""

import os
import socket
import time
from pathlib import Path

env = os.environ
shared = Path(env["SHARED"])


def wait_for(name):
    while not (shared / name).exists():
        time.sleep(0.1)


def listen(endpoint):
    host, port = endpoint.split(":")
    return socket.create_server((host, int(port)))


def note(name, text):
    with (shared / name).open("a") as file:
        file.write(f"{env['ELASTIC_GENERATION']} {text}\n")


servers = env["PADDLE_PSERVERS_IP_PORT_LIST"].split(",")
if env["TRAINING_ROLE"] == "PSERVER":
    own = f"{env['POD_IP']}:{env['PADDLE_PORT']}"
    print("server", servers.index(own), "starts")
    note("servers", own)
    wait_for("listen")
    # With Gloo on, the first server has only the trainers' rendezvous open at first.
    gloo = env["PADDLE_WITH_GLOO"] == "1" and own == servers[0]
    with listen(env["PADDLE_GLOO_HTTP_ENDPOINT"] if gloo else own) as server:
        while True:
            server.accept()[0].close()
else:
    note("trainers", env["PADDLE_TRAINER_ID"])
    if env["PADDLE_WITH_GLOO"] == "1":
        servers[0] = env["PADDLE_GLOO_HTTP_ENDPOINT"]
    for endpoint in servers:
        socket.create_connection(tuple(endpoint.split(":"))).close()
    note("connected", env["PADDLE_TRAINER_ID"])
    wait_for("done")
