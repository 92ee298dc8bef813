"""Every task of this repository. Arguments after `--` are passed on: `nox -s build-kernels -- --target all`."""

import argparse
import hashlib
import json
import sys
from pathlib import Path

import nox

ROOT = Path(__file__).parent
# torch and the compilers are too large to install once a session, so all sessions share one environment.
ENVIRONMENT = ROOT / ".nox" / "shared"
PYTHON = str(ENVIRONMENT / "bin" / "python")
CPU_TORCH = "torch==2.13.0+cpu"
WHEEL_NAME = "gemmforge_catalogue"

nox.options.default_venv_backend = "none"
nox.options.sessions = ["tests", "lint"]


@nox.session(name="build-kernels")
def build_kernels(session: nox.Session) -> None:
    """Build the recipes, verify them, benchmark them if there is a GPU, and write a wheel."""
    naming, common = split_wheel_arguments(session.posargs)
    gemmforge(session, "verify", *common)
    report = session.run(PYTHON, "-m", "gemmforge", "doctor", "--json", silent=True, success_codes=[0, 1], stderr=None)
    if report and any(gpu["target"] for gpu in json.loads(str(report))["gpus"]):
        gemmforge(session, "bench", *common)
    else:
        session.log("There is no GPU here, so nothing is benchmarked.")
    gemmforge(session, "wheel", *naming, *common)


@nox.session
def verify(session: nox.Session) -> None:
    """Check kernels on the GPU, or else in the simulator."""
    gemmforge(session, "verify", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Time kernels beside their baselines. Needs a GPU."""
    gemmforge(session, "bench", *session.posargs)


@nox.session
def tune(session: nox.Session) -> None:
    """Search for the fastest plans, and write them to recipes/tuning. Needs a GPU."""
    gemmforge(session, "tune", *session.posargs)


@nox.session
def wheel(session: nox.Session) -> None:
    """Write a wheel to out/wheels."""
    naming, common = split_wheel_arguments(session.posargs)
    gemmforge(session, "wheel", *naming, *common)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. Those that need a GPU are skipped where there is none."""
    install(session, ".[dev]")
    workers = [] if session.posargs else ["--numprocesses", "auto", "--maxprocesses", "4", "--dist", "worksteal"]
    session.run(PYTHON, "-m", "pytest", *workers, *session.posargs, env={"OMP_NUM_THREADS": "1"})


@nox.session
def sanitize(session: nox.Session) -> None:
    """Run one kernel of each template, scheduler and mainloop under compute-sanitizer. Needs an NVIDIA GPU."""
    install(session, ".[dev]")
    session.run(PYTHON, "-m", "tests.gpu.sanitize", *session.posargs)


@nox.session
def soak(session: nox.Session) -> None:
    """Check 20,000 launches over random recipes, sizes, strides and streams. Needs a GPU."""
    install(session, ".[dev]")
    session.run(PYTHON, "-m", "tests.gpu.soak", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, types and the order of imports."""
    install(session, ".[dev]")
    session.run(PYTHON, "-m", "ruff", "check", *session.posargs)
    session.run(PYTHON, "-m", "ruff", "format", "--check", *session.posargs)
    session.run(PYTHON, "-m", "mypy")
    session.run(str(ENVIRONMENT / "bin" / "lint-imports"))


def gemmforge(session: nox.Session, *arguments: str) -> None:
    install(session, ".[cluster]" if any(word.startswith("--scheduler") for word in arguments) else ".")
    session.run(PYTHON, "-m", "gemmforge", *arguments, stderr=None)  # or nox would mix notes into the JSON


def split_wheel_arguments(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Those that only `wheel` takes, and those of every verb."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--name", default=WHEEL_NAME)
    parser.add_argument("--version")
    own, common = parser.parse_known_args(arguments)
    return ["--name", own.name, *(["--version", own.version] if own.version else [])], common


def install(session: nox.Session, requirement: str) -> None:
    """Does nothing once it has succeeded, until pyproject.toml changes or the checkout moves."""
    state = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + f"{ROOT} {requirement}".encode()).hexdigest()
    stamp = ENVIRONMENT / f"installed-{state[:16]}"
    if stamp.exists() and Path(PYTHON).exists():
        return
    pip = (PYTHON, "-m", "pip", "install", "--disable-pip-version-check")
    if not (Path(PYTHON).exists() and any(ENVIRONMENT.glob("installed-*"))):
        session.run(sys.executable, "-m", "venv", "--clear", str(ENVIRONMENT))
        if not any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")):
            # A CUDA build of torch is gigabytes larger. If pip finds no CPU build, it takes the usual one below.
            session.run(*pip, CPU_TORCH, silent=True, success_codes=[0, 1])
    if session.run(*pip, "--editable", requirement, silent=True) is not None:
        stamp.touch()
