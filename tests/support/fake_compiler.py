"""A compiler that takes no time, and misbehaves as the words of its source ask. Compile servers import it."""

import dataclasses
import hashlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from gemmforge.build import facts, job
from gemmforge.runtime.launch import Launch

ASSEMBLY = """\
\tv_mfma_f32_32x32x8_bf16 a[0:15], v[0:1], v[2:3], a[0:15] ; v_only_in_a_comment
\t.amdgpu_metadata
---
amdhsa.kernels:
  - .args:
      - {{.offset: 0, .size: 4, .value_kind: by_value}}
      - {{.offset: 8, .size: 8, .value_kind: global_buffer}}
      - {{.offset: 16, .size: 4, .value_kind: hidden_block_count_x}}
    .group_segment_fixed_size: 0
    .max_flat_workgroup_size: 256
    .name: kernel
    .private_segment_fixed_size: {spilled}
    .vgpr_count: 100
...
\t.end_amdgpu_metadata
"""


@dataclasses.dataclass(frozen=True)
class Source:
    text: str
    launch: Launch
    instructions: tuple[str, ...] = ("v_mfma",)

    def formatted(self):
        return self


def preload(backend):
    # Its images are no cubins, so their facts come from the assembly too.
    job.cubin_facts = lambda image, expected: facts.hsaco_facts(image.decode(), expected)


def compile_source(path, source, plan):
    whole = path.read_text()
    text = whole if isinstance(source, Source) else ""  # words in real source trigger nothing
    os.write(2, f"compiling {path} in {os.getpid()}, imported by {IMPORTER}\n".encode())
    if marker := re.search(r"touch (\S+)", text):
        Path(marker[1] + f".{os.getpid()}").write_text(str(path.parent))
    if pause := re.search(r"sleep (\S+)", text):
        time.sleep(float(pause[1]))
    if "spin" in text:
        subprocess.run([sys.executable, "-c", "while True: pass"])
    if "abort" in text:
        os.write(2, b"LLVM ERROR: Cannot select\n")
        os.abort()
    if "raise" in text:
        raise ValueError("no such layout")
    if "hog" in text:
        hoard = b"x" * 300_000_000
        time.sleep(len(hoard))
    spills = "spill always" in text or ("spill when wide" in text and plan.tile_n == 256)
    assembly = ASSEMBLY.format(spilled=64 * spills)
    image = f"{assembly}; {plan.target} {hashlib.sha256(whole.encode()).hexdigest()}\n".encode()
    launch = dataclasses.replace(source.launch, entry="kernel", threads=256, shared_bytes=1024)
    return SimpleNamespace(image=image, launch=launch, assembly=assembly)


IMPORTER = os.getpid()
