"""The verifier's worker, with the reference in place of each kernel. A binary's image says how it misbehaves.

As a script, it is the command line with this worker and the fake toolchain.
"""

import os
import signal
import sys
import time
from pathlib import Path

from gemmforge.oracle import reference_function
from gemmforge.verify.check_worker import CheckWorker


class FakeCheckWorker(CheckWorker):
    gpu, gpu_effort = "cpu", "tiny"

    def gpu_name(self):
        return "a fake GPU"

    def function(self, job):
        image, reference = job.binary.read(), reference_function(job.recipe)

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
                if marker := os.environ.get("STALL_MARKER"):
                    Path(f"{marker}.{os.getpid()}").touch()
                time.sleep(600)

        return function


if __name__ == "__main__":
    from gemmforge.cli import main
    from gemmforge.verify import run
    from tests.support.fake_toolchain import FakeToolchain

    FakeToolchain(setattr)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a test run in the background ignores it
    run.CheckWorker = FakeCheckWorker
    main()
