"""Checks the install. No check may itself crash on a broken one."""

import dataclasses
import importlib.metadata
import importlib.util
import platform
import shlex
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import click

from ..build import device, toolchain
from ..paths import PACKAGE, TEMPLATES

_OLDEST_TORCH = (2, 11)
_TORCH_PROBE = (
    "import torch; print(torch.__version__, torch.version.cuda or torch.version.hip, torch.cuda.is_available())"
)


@dataclass(frozen=True)
class Finding:
    subject: str
    status: Literal["ok", "note", "problem"]
    detail: str


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON on standard output.")
def doctor(as_json: bool) -> None:
    """Report on compilers, driver and GPU. Exits with 1 if the install is broken; having no GPU is no fault."""
    findings = [*_install(), *_compilers(), *_gpus(), _torch()]
    if as_json:
        import json

        gpus = [{**dataclasses.asdict(gpu), "target": gpu.target and gpu.target.name} for gpu in device.local_gpus()]
        click.echo(json.dumps({"findings": [dataclasses.asdict(each) for each in findings], "gpus": gpus}, indent=2))
    else:
        for finding in findings:
            click.echo(f"{finding.status:8}{finding.subject:11}{finding.detail}")
    sys.exit(any(finding.status == "problem" for finding in findings))


def _install() -> Iterator[Finding]:
    yield Finding("python", "ok", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    yield Finding("gemmforge", "ok", f"{_version('gemmforge-kernels') or 'a checkout'} in {PACKAGE}")
    if stranger := _version("gemmforge"):
        yield Finding(
            "gemmforge",
            "problem",
            f"an unrelated package, gemmforge {stranger}, has the same import name and overwrites our files. "
            "Run `pip uninstall gemmforge`, then install gemmforge-kernels again with --force-reinstall --no-deps.",
        )
    if not TEMPLATES.is_dir():
        yield Finding("templates", "problem", f"{TEMPLATES} is missing. Install gemmforge-kernels again.")


def _compilers() -> Iterator[Finding]:
    for backend, compiler in toolchain.COMPILERS.items():
        if compiler.registered and not compiler.installed:
            missing = f"pip lists {' '.join(compiler.registered)}, but the module {compiler.module} is missing"
            yield Finding(backend, "problem", f"{missing}. Run: {_reinstall(compiler.registered[0])}")
            continue
        if not compiler.registered or not compiler.usable:
            found = f"{compiler.installed} is installed" if compiler.installed else "it is not installed"
            only = "This host can only use kernels from an output folder that was built elsewhere."
            yield Finding(backend, "note", f"needs {compiler.requirement}, and {found}. {only}")
            continue
        works, output = _probe(f"import {compiler.module}")
        name = " ".join(compiler.registered)
        broken = f"{name} is broken: {output}. Run: {_reinstall(compiler.registered[0])}"
        yield Finding(backend, "ok", name) if works else Finding(backend, "problem", broken)
    # A triton for ROCm builds for AMD alone, and need not have NVIDIA's tools.
    usable = [each.registered[0] for each in toolchain.COMPILERS.values() if each.usable and each.registered]
    if any(not name.endswith("rocm") for name in usable):
        try:
            tools = [toolchain.nvidia_tool(name) for name in ("cuobjdump", "nvdisasm")]
            yield Finding("gates", "ok", f"cuobjdump and nvdisasm in {tools[0].parent}")
        except FileNotFoundError as error:
            yield Finding("gates", "problem", str(error))
    if importlib.util.find_spec("distributed"):
        yield Finding("cluster", "ok", f"Dask distributed {_version('distributed')}")


def _reinstall(distribution: str) -> str:
    """With the distributions that hold its files, such as nvidia-cutlass-dsl-libs-base."""
    found = {(each.name or "").replace("_", "-"): each.version for each in importlib.metadata.distributions()}
    pins = [f"{name}=={found[name]}" for name in sorted(found) if f"{name}-".startswith(f"{distribution}-libs-")]
    pins.insert(0, f"{distribution}=={_version(distribution)}")
    return shlex.join([sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps", *pins])


def _gpus() -> Iterator[Finding]:
    gpus = device.local_gpus()
    if not gpus:
        yield Finding("gpu", "note", "no GPU or driver. All works but `bench`, `tune` and `load`; `verify` simulates.")
        return
    yield Finding("driver", "ok", gpus[0].driver)
    for gpu in gpus:
        if gpu.target:
            yield Finding("gpu", "ok", f"{gpu.name}: target {gpu.target}")
        else:
            yield Finding("gpu", "note", f"{gpu.name} is {gpu.architecture}, which is not a target")


def _torch() -> Finding:
    works, output = _probe(_TORCH_PROBE)
    if not works:
        return Finding("torch", "problem", f"it cannot be imported: {output}")
    version, toolkit, sees_gpu = output.split()
    if tuple(int(part) for part in version.split(".")[:2]) < _OLDEST_TORCH:
        return Finding("torch", "problem", f"{version} is too old: kernels need {'.'.join(map(str, _OLDEST_TORCH))}")
    if device.local_gpus() and sees_gpu != "True":
        why = "is a CPU build" if toolkit == "None" else f"was built for toolkit {toolkit}, and cannot use this driver"
        return Finding("torch", "problem", f"{version} {why}. Install a build of torch for this GPU.")
    return Finding("torch", "ok", version)


def _probe(code: str) -> tuple[bool, str]:
    """In another process, since a broken library may abort. Gives the last line that it printed."""
    try:
        done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, timeout=120)
    except subprocess.TimeoutExpired:
        return False, "it hangs"
    lines = (done.stderr if done.returncode else done.stdout).strip().splitlines()
    return not done.returncode, lines[-1] if lines else f"exit status {done.returncode}"


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None
