"""Static gates: the ways in which a binary compiles and is still wrong or useless."""

from collections.abc import Iterator

from ..plan.plan import Plan
from ..runtime.launch import Launch
from .facts import BinaryFacts

# Size and alignment, in bytes.
_CTYPES = {"pointer": (8, 8), "tensor_map": (128, 64), "i32": (4, 4), "i64": (8, 8), "f32": (4, 4)}


def objections(facts: BinaryFacts, plan: Plan, launch: Launch) -> list[str]:
    """Why the binary may not be used; empty if it may."""
    return [*_resources(facts, plan, launch), *_instructions(facts, plan), *_interface(facts, launch)]


def _resources(facts: BinaryFacts, plan: Plan, launch: Launch) -> Iterator[str]:
    if facts.spilled_bytes and not plan.may_spill:
        yield f"it spills {facts.spilled_bytes} bytes of registers a thread"
    shared = facts.static_shared_bytes + launch.shared_bytes
    if shared > plan.target.shared_bytes:
        yield f"it needs {shared} bytes of shared memory, and {plan.target} has {plan.target.shared_bytes}"


def _instructions(facts: BinaryFacts, plan: Plan) -> Iterator[str]:
    for pattern in facts.missing:
        yield f"its machine code has no instruction like {pattern}"
    if facts.illegal_copy:
        yield "its assembly has `illegal copy` in place of an instruction"
    if facts.serialized_mma and not plan.may_spill:
        yield "ptxas serialized its wgmma instructions"


def _interface(facts: BinaryFacts, launch: Launch) -> Iterator[str]:
    if launch.entry not in facts.entries:
        yield f"it has no entry point {launch.entry!r}"
    if facts.threads and facts.threads != launch.threads:
        yield f"it was compiled for CTAs of {facts.threads} threads, and would be launched with {launch.threads}"
    if len(facts.parameters) != len(launch.parameters):
        yield f"it takes {len(facts.parameters)} parameters, and its launch passes {len(launch.parameters)}"
        return
    end = 0
    for parameter, (offset, size) in zip(launch.parameters, facts.parameters, strict=True):
        due_size, alignment = _CTYPES[parameter.ctype]
        due_offset = end + -(facts.parameter_base + end) % alignment
        if (offset, size) != (due_offset, due_size):
            yield (
                f"its parameter {parameter.name} has {size} bytes at offset {offset}, "
                f"and its launch passes {due_size} bytes at {due_offset}"
            )
            return
        end = offset + size
