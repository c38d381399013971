"""mpi4py and NumPy, with a module that is first imported after the restart. It waits halfway for the file "go"."""

import importlib
import os
import time

import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
values = numpy.random.default_rng(world.rank).integers(0, 1000, (64, 64))
with open("text" if world.rank == 0 else os.devnull, "w") as text:
    for step in range(400):
        values = values @ values % 1009 + step
        world.Allreduce(MPI.IN_PLACE, values)
        print(step, values.sum(), file=text)
        if step == 200:
            began = MPI.Wtime()
            print("halfway", flush=True)
            while not os.path.exists("go"):
                time.sleep(0.005)
            assert MPI.Wtime() >= began
if world.rank == 0:
    with open("binary", "wb") as binary:
        binary.write(importlib.import_module("lzma").compress(values.tobytes()))
