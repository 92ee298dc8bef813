"""Runs one kernel of each template, scheduler and mainloop under compute-sanitizer.

`python -m tests.gpu.sanitize` exits with 0 only if no tool finds anything, and memcheck finds a planted fault.
"""

import argparse
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

from gemmforge.build.function import binary_of
from gemmforge.build.toolchain import nvidia_tool
from gemmforge.recipe import serial
from gemmforge.recipe.model import Size

TOOLS = ("memcheck", "racecheck", "synccheck")
PLANTED = "planted"
_FINDING = re.compile(r"^========= (?!COMPUTE-SANITIZER|\w+ SUMMARY:)\S", re.MULTILINE)
_RACE = re.compile(
    r"^=+ Error: Race reported between Write access at kernel\+0x(\w+)\n"
    r"=+ +and Read access at kernel\+0x(\w+) .*\n(?==+ \n)",
    re.MULTILINE,
)


def launch_all(jobs, planted, device="cuda"):
    """What the sanitizer watches. Data is made and checked on the CPU, so that it has few other kernels to slow."""
    import torch

    from gemmforge.recipe.signature import signature_of, sizes_of
    from gemmforge.runtime.dispatch import MULTICASTS
    from gemmforge.runtime.function import Function
    from gemmforge.verify import expect, legal_size, make_arguments, poison
    from gemmforge.verify.cases import ForcedGrid, each_stream_k_grid

    for name, recipe_json, binary, stages in jobs:
        recipe, launch = serial.from_json(recipe_json), binary.launch
        (rows, cols, step), chunks = launch.tile, max(view.chunks for view in launch.views)
        # Ragged on each axis, and K wraps the pipeline. One cluster takes every tile, and so reuses every buffer.
        size = Size(rows + 3, cols + 8, step * (stages + 1) + 8, 1 if recipe.problem == "dense" else 3)
        size, signature = legal_size(recipe, size, True, chunks), signature_of(recipe)
        plain = make_arguments(recipe, size, "cpu", layer="integers", uneven=True)
        expected = expect(recipe, plain)
        arguments = {key: value.to(device) if torch.is_tensor(value) else value for key, value in plain.items()}
        if planted:
            arguments["bias"].untyped_storage().resize_(16)
            sys.modules[Function.__module__].check_memory = lambda *_: None  # which would refuse the call
        tiles = len(launch.dynamic_tiles)
        widest = tiles - 1 if tiles else None
        grids = [ForcedGrid(splits, 1, widest) for splits in sorted({1, min(3, launch.most_splits)})]
        if tiles:
            grids += [ForcedGrid(1, 1, tiles // 2, multicast) for multicast in MULTICASTS]
        grids += each_stream_k_grid(launch)[::2]
        for grid in grids:
            print(f"{name}, {grid}", flush=True)
            outputs = [poison(each).to(device) for each in signature.allocate(sizes_of(recipe, size), "cpu")]
            grid.on(Function(signature, [binary]))(**arguments, out=outputs)
            verdict = expected.check([each.cpu() for each in outputs])
            assert verdict.ok, str(verdict)


def run_tool(program, tool, jobs, log, seconds):
    """Gives what is amiss, or None."""
    with tempfile.NamedTemporaryFile() as file, log.open("w") as output:
        pickle.dump((jobs, tool == PLANTED), file)
        file.flush()
        command = [program, "--tool", "memcheck" if tool == PLANTED else tool]
        command += ["--print-limit", "40", "--show-backtrace", "no", "--report-api-errors", "no"]
        command += [sys.executable, "-m", __spec__.name, "--watched", file.name]
        # Each tensor is then an allocation of its own, whose ends memcheck knows.
        environment = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "OMP_NUM_THREADS": "1"}
        try:
            status = subprocess.run(command, stdout=output, stderr=output, env=environment, timeout=seconds).returncode
        except subprocess.TimeoutExpired:
            return f"it did not finish in {seconds:g} s"
    text = log.read_text(errors="replace")
    if tool == PLANTED:
        return None if "Invalid __global__ read" in text else "a read past the end of a tensor went unseen"
    rest, excused = without_exit_handshakes(text, {name: binary for name, _, binary, _ in jobs})
    if findings := len(_FINDING.findall(rest)):
        return f"{findings} lines of findings"
    return f"it exited with {status}" if status or f"SUMMARY: {excused} " not in text else None


def without_exit_handshakes(text, binaries):
    """The log without the one report that is known to be false, and how many of those it had."""
    rest, excused = text, 0
    for race in _RACE.finditer(text):
        names = re.findall(r"^(.+?), splits=\d+", text[: race.start()], re.MULTILINE)
        if names and is_exit_handshake(_instructions(binaries[names[-1]]), int(race[1], 16), int(race[2], 16)):
            rest, excused = rest.replace(race[0], "", 1), excused + 1
    return rest, excused


def is_exit_handshake(code, write, read):
    """How Triton ends a warp-specialised kernel: some warps store a state, meet the others at barrier 1, and exit.

    The others load the state after that barrier. racecheck reports the pair in some runs, though it is ordered.
    """
    barrier = "BAR.SYNC.DEFER_BLOCKING 0x1"
    store, *after = (code.get(write + 16 * step, "") for step in range(3))
    load, *before = (code.get(read - 16 * step, "") for step in range(6))
    fenced = barrier in takewhile(lambda line: not re.search("EXIT|BRA", line), before)
    return store.startswith("STS") and after == [barrier, "EXIT"] and load.startswith("LDS.U8") and fenced


def _instructions(binary):
    with tempfile.NamedTemporaryFile() as file:
        file.write(binary.read())
        file.flush()
        command = [nvidia_tool("nvdisasm"), "--print-code", "--no-dataflow", file.name]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {int(at, 16): text for at, text in re.findall(r"^\s+/\*(\w{4,})\*/\s+(.*?) ;", listing, re.MULTILINE)}


def main():
    from tests.support.prebuilt import OUT, TARGET, kernels_of_each_kind

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tool", action="append", choices=TOOLS, help="by default all")
    parser.add_argument("--backend", action="append", choices=TARGET.backends)
    parser.add_argument("--only", default="", help="a pattern for kernels' names")
    parser.add_argument("--shards", type=int, default=1, help="processes for each tool")
    parser.add_argument("--seconds", type=float, default=900, help="for each process")
    parser.add_argument("--logs", type=Path, default=OUT / "sanitize")
    given = parser.parse_args()
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if not program:
        parser.exit(2, "compute-sanitizer was not found on PATH or in CUDA_HOME. It comes with the CUDA toolkit.\n")

    kernels = kernels_of_each_kind(given.backend or TARGET.backends)
    jobs = [
        (f"{built.name} {built.sha256[:8]}", serial.to_json(built.recipe), binary_of(built), built.plan.stages)
        for built in kernels
    ]
    runs = {(PLANTED, 0): jobs[:1]}
    if not (jobs := [job for job in jobs if re.search(given.only, job[0])]):
        parser.error("no kernel's name matches --only")
    shards = min(given.shards, len(jobs))
    runs |= {(tool, shard): jobs[shard::shards] for tool in given.tool or TOOLS for shard in range(shards)}
    given.logs.mkdir(parents=True, exist_ok=True)

    def run(key):
        log = given.logs / "{}-{}.log".format(*key)
        problem = run_tool(program, key[0], runs[key], log, given.seconds)
        print(f"{key[0]}, {len(runs[key])} kernels: {f'{problem}; see {log}' if problem else 'ok'}", flush=True)
        return problem

    with ThreadPoolExecutor(len(runs)) as threads:
        return int(any(list(threads.map(run, runs))))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--watched"]:
        launch_all(*pickle.loads(Path(sys.argv[2]).read_bytes()))
    else:
        sys.exit(main())
