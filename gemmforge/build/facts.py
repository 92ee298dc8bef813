"""A binary's resources, parameters and instructions. Read once, where it is compiled, and checked by the gates."""

import re
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .toolchain import nvidia_tool


@dataclass(frozen=True)
class BinaryFacts:
    entries: list[str]
    registers: int
    spilled_bytes: int  # of each thread
    static_shared_bytes: int
    threads: int  # of a CTA, as it was compiled; 0 if the binary does not say
    parameters: list[list[int]]  # each one's offset and size
    parameter_base: int  # the address that offsets count from, which alignment depends on
    missing: list[str]  # the expected instructions that it lacks
    illegal_copy: bool = False
    serialized_mma: bool = False
    cuda_major: int = 0  # of the toolkit that assembled it. Every driver of that series loads it, and no earlier one


def cubin_facts(image: bytes, expected: Iterable[str]) -> BinaryFacts:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(image)
        file.flush()
        usage = _run("cuobjdump", "-res-usage", file.name)
        attributes = _run("cuobjdump", "-elf", file.name)
        # Only nvdisasm can name instructions. Without dataflow analysis it costs little more than its start-up.
        listing = _run("nvdisasm", "--print-code", "--no-dataflow", file.name)

    code = "\n".join(re.findall(r"^\s+/\*[0-9a-f]{4,}\*/\s+(.*)$", listing, re.MULTILINE))
    amounts = {name: int(amount) for name, amount in re.findall(r"(REG|STACK|SHARED|LOCAL):(\d+)", usage)}
    rows = re.findall(r"Ordinal\s*: (\w+)\s+Offset\s*: (\w+)\s+Size\s*: (\w+)", attributes)
    ordered = sorted([int(field, 16) for field in row] for row in rows)
    bank = _attribute(attributes, "EIATTR_PARAM_CBANK") or [0, 0]
    block = _attribute(attributes, "EIATTR_REQNTID") or [0, 0, 0]
    return BinaryFacts(
        entries=re.findall(r"Function (\S+):", usage),
        registers=amounts["REG"],
        spilled_bytes=amounts["STACK"] + amounts["LOCAL"],
        # SHARED counts the kilobyte that the driver reserves, which `Target.shared_bytes` already leaves out.
        static_shared_bytes=max(0, amounts["SHARED"] - 1024) if _RESERVED in attributes else amounts["SHARED"],
        threads=block[0] * block[1] * block[2],
        parameters=[[offset, size] for _, offset, size in ordered],
        parameter_base=bank[1] & 0xFFFF,
        missing=_missing(expected, code),
        serialized_mma=is_serialized(code),
        cuda_major=_cuda_major(attributes),
    )


_RESERVED = ".nv.shared.reserved"


def is_serialized(code: str) -> bool:
    """Whether each of several wgmmas is waited for at once, as when ptxas says "instructions are serialized"."""
    events = re.findall(r"\b[A-Z]GMMA\b|WARPGROUP\.DEPBAR\.LE gsb0, 0x0\b", code)
    trace = "".join("m" if event.endswith("GMMA") else "w" for event in events)
    return trace.count("m") > 1 and trace.count("mw") == trace.count("m")


def hsaco_facts(assembly: str, expected: Iterable[str]) -> BinaryFacts:
    import yaml

    text, _, rest = assembly.partition("\t.amdgpu_metadata\n")
    kernels: list[dict[str, Any]] = yaml.safe_load(rest.partition("\t.end_amdgpu_metadata")[0])["amdhsa.kernels"]
    kernel = kernels[0]
    # The runtime fills the hidden arguments itself.
    arguments = [argument for argument in kernel[".args"] if not argument[".value_kind"].startswith("hidden_")]
    code = "\n".join(re.findall(r"^\t([a-z][^;\n]*)", text, re.MULTILINE))
    return BinaryFacts(
        entries=[each[".name"] for each in kernels],
        registers=kernel[".vgpr_count"],
        # Not the spill counts: they include registers that were only parked in other registers.
        spilled_bytes=kernel[".private_segment_fixed_size"],
        static_shared_bytes=kernel[".group_segment_fixed_size"],
        threads=kernel[".max_flat_workgroup_size"],
        parameters=[[argument[".offset"], argument[".size"]] for argument in arguments],
        parameter_base=0,
        missing=_missing(expected, code),
        illegal_copy=bool(re.search(r";\s*illegal copy", text)),
    )


def _missing(expected: Iterable[str], code: str) -> list[str]:
    return [pattern for pattern in expected if not re.search(pattern, code)]


def _cuda_major(dump: str) -> int:
    """The header spells its toolkit as 129 or as 13.4."""
    found = re.search(r"\btoolkit=(\d\d)", dump)
    if not found:
        raise RuntimeError("cuobjdump does not say which toolkit made the binary")
    return int(found[1])


def _attribute(dump: str, name: str) -> list[int]:
    found = re.search(rf"Attribute:\s+{name}\n.*\n\s+Value:(.*)", dump)
    return [int(word, 16) for word in found[1].split()] if found else []


def _run(tool: str, *arguments: str) -> str:
    done = subprocess.run([nvidia_tool(tool), *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{tool} could not read the binary: {done.stderr.strip()}")
    return done.stdout
