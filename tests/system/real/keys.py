"""Puts more into PMI than every node is sent, and gets each rank's keys again and again, until "stop" exists."""

import os
import time

KEYS_EACH = 8
rank, size = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])


def ask(request):
    os.write(int(os.environ["PMI_FD"]), f"cmd={request}\n".encode())
    answer = b""
    while not answer.endswith(b"\n"):
        answer += os.read(int(os.environ["PMI_FD"]), 8192)
    return dict(word.split("=", 1) for word in answer.decode().split())


def value_of(owner, index):
    return f"{owner}-{index}." * 250


for index in range(KEYS_EACH):
    assert ask(f"put key=k{rank}-{index} value={value_of(rank, index)}")["rc"] == "0"
ask("barrier_in")

from mpi4py import MPI  # noqa: E402

while not MPI.COMM_WORLD.bcast(os.path.exists("stop")):
    if MPI.COMM_WORLD.bcast(os.path.exists("ask")):
        for owner in range(size):
            for index in range(KEYS_EACH):
                assert ask(f"get key=k{owner}-{index}")["value"] == value_of(owner, index)
        assert ask("get key=missing")["rc"] != "0"
        MPI.COMM_WORLD.barrier()
        if rank == 0:
            os.unlink("ask")
            print("answered", flush=True)
    elif rank == 0:
        print("waiting", flush=True)
    time.sleep(0.05)
