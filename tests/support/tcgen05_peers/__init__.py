"""The tcgen05.mma instructions that our kernel, CuTe and Triton each emit for the same tiles.

Each compiler runs in a process of its own, and prints PTX with one step's instructions for each tile in turn.
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

DEPTHS = 4


class Tile(NamedTuple):
    a: str
    b: str
    layout: str
    n: int

    @property
    def item_bytes(self):
        return 2 if "16" in self.a else 1

    @property
    def k(self):
        return 128 // self.item_bytes

    @property
    def k_major(self):
        return self.layout[0] == "n", self.layout[1] == "t"

    def __str__(self):
        return "-".join(map(str, self))


# Between them: every type, layout and swizzle. Triton takes those whose width is a power of two.
TILES = (
    Tile("bf16", "bf16", "nt", 256),
    Tile("bf16", "bf16", "tn", 256),
    Tile("f16", "f16", "nn", 32),
    Tile("f16", "f16", "tt", 64),
    Tile("e4m3", "e5m2", "nt", 128),
    Tile("e5m2", "e4m3", "tn", 256),
    Tile("i8", "i8", "nn", 32),
    Tile("bf16", "bf16", "nn", 160),
    Tile("i8", "i8", "tn", 96),
)
TRITON_TILES = tuple(tile for tile in TILES if tile.n.bit_count() == 1)


class Instruction(NamedTuple):
    kind: str
    a: int
    b: int
    descriptor: int
    adds: bool


def output_of(module):
    done = subprocess.run(
        [sys.executable, "-m", f"{__name__}.{module}"], cwd=Path(__file__).parents[3], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


_OPERATIONS = {
    "mov": lambda low, high=0: low | high << 32,
    "cvt": lambda x: x,
    "add": lambda x, y: x + y,
    "or": lambda x, y: x | y,
    "and": lambda x, y: x & y,
    "shr": lambda x, y: x >> y,
    "shl": lambda x, y: x << y,
    "bfe": lambda x, first, bits: x >> first & (1 << bits) - 1,
    "setp": lambda x, y: x != y,
}


def steps_in(ptx):
    """Works out the operands of straight-line code, and groups its MMAs by step. Shared memory starts at 1024."""
    known = {"global_smem": 1024, "__dynamic_shmem__0": 1024}

    def value(text):
        return int(text, 0) if re.match(r"-?\d", text) else known.get(text)

    found = []
    for opcode, rest in re.findall(r"^\s*(?:@\S+\s+)?([a-z][\w.:]+)\s+([^;\n]+);", ptx, re.MULTILINE):
        first, *sources = re.findall(r"[-%\w]+", re.sub(r"\[[^]]*\]", "address", rest))
        values, name = [value(source) for source in sources], opcode.partition(".")[0]
        if opcode.startswith("tcgen05.mma"):
            found.append(Instruction(re.search(r"kind::(\w+)", opcode)[1], *values[:3], values[-1] != 0))
        elif name in _OPERATIONS and None not in values and (name != "setp" or ".ne." in opcode):
            known[first] = _OPERATIONS[name](*values) % (1 << (64 if "64" in opcode else 32))
        else:
            known.pop(first, None)
    return [found[first : first + DEPTHS] for first in range(0, len(found), DEPTHS)]
