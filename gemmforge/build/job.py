"""One compile. Jobs and their products hold text and bytes, never paths, so workers need no shared disk."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..plan.plan import Plan
from ..runtime.launch import Launch
from .facts import BinaryFacts, cubin_facts, hsaco_facts
from .options import Limits

if TYPE_CHECKING:
    from ..backends.render import Source


@dataclass(frozen=True)
class CompileJob:
    source: "Source"
    plan: Plan
    driver: str  # the module that runs the compiler
    driver_digest: str
    compiler: str | None  # the version that it must be compiled with; None for any that works
    limits: Limits


@dataclass(frozen=True)
class CompileProduct:
    image: bytes
    launch: Launch
    facts: BinaryFacts


@dataclass(frozen=True)
class CompileAttempt:
    """How a job ended: `product` if it compiled, or else `problem`."""

    product: CompileProduct | None = None
    problem: str = ""
    log: str = ""
    compiler: str = ""


def compile_here(job: CompileJob, folder: Path) -> CompileProduct:
    """In this process, which a compiler may abort."""
    path = folder / "kernel.py"
    path.write_bytes(job.source.text.encode())
    compiled = importlib.import_module(job.driver).compile_source(path, job.source, job.plan)
    if job.plan.target.vendor == "amd":
        facts = hsaco_facts(compiled.assembly, job.source.instructions)
    else:
        facts = cubin_facts(compiled.image, job.source.instructions)
    return CompileProduct(bytes(compiled.image), compiled.launch, facts)
