"""The verifier's worker, with the reference in place of the simulator. A binary's source says how it misbehaves."""

import os
import signal
import sys
import time
from multiprocessing.connection import Connection

import torch

from gemmforge import simulator
from gemmforge.oracle import reference_function
from gemmforge.verify import worker
from gemmforge.verify.check import Checker


def function_over(recipe, binaries):
    image, reference = binaries[0].read(), reference_function(recipe)

    def function(**arguments):
        reference(**arguments)
        if b"wrong" in image:
            arguments["out"][-1] += 1
        if b"faults" in image and arguments["a"].shape[1] == 0:
            print("Xid 31", file=sys.stderr, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        if b"throws" in image:
            raise RuntimeError("an illegal address")
        if b"stalls" in image:
            time.sleep(60)

    return function


if __name__ == "__main__":
    simulator.function_over = function_over
    worker.Function = lambda signature, binaries: function_over(worker.current_recipe, binaries)

    def checker_on_cpu(recipe, device):
        worker.current_recipe = recipe
        return Checker(recipe, "cpu")

    worker.Checker, torch.cuda.get_device_name = checker_on_cpu, lambda device: "a fake GPU"
    worker.Job.effort = "tiny"
    worker.main(Connection(int(sys.argv[1])))
