"""The tcgen05 instructions in software, after the PTX ISA, so that a Hopper GPU can run the kernel around them.

This text is appended to a rendered kernel, whose `ptx` it replaces. It knows nothing of the plan: it decodes the
descriptors that it is given, and traps on an address that the ISA forbids. MMAs finish as they are issued, so it
cannot see a missing fence.
"""

import re
from functools import partial
from typing import NamedTuple

import cutlass
from cutlass import cute

KERNEL = globals()
assemble, choose = KERNEL["ptx"], KERNEL["where"]
I32, I64, F32 = cutlass.Int32, cutlass.Int64, cutlass.Float32
TMEM_LANES, TMEM_COLUMNS, MOST_SMS = 128, 512, 144
OPERAND_TYPES = {"f16": ("f16", "bf16"), "f8f6f4": ("e4m3", "e5m2"), "i8": ("u8", "i8")}
allocated_columns = []


def require(condition):
    assemble("@!$0 trap;", [], condition)


def own_lane():
    return cute.arch.thread_idx()[0] & 31


def pointer_address():
    """The kernel's last bytes of shared memory are spare."""
    return KERNEL["shared_address"](KERNEL["SHARED_BYTES"] - 8)


def first_allocated():
    """Not 0, where that is possible, so that a kernel has to use the address that it was given."""
    return TMEM_COLUMNS - allocated_columns[-1]


def cells(address, count):
    """Where this thread's lane of the first of `count` columns is kept."""
    column = address & 0xFFFF
    require((column >= first_allocated()) & (column + count <= TMEM_COLUMNS))
    (memory,) = assemble("ld.shared.b64 $0, [$1];", [I64], pointer_address())
    return memory + I64(4 * (column * TMEM_LANES + (address >> 16) + own_lane()))


def reachable(address, count):
    warp = cute.arch.thread_idx()[0] >> 5
    require((address >> 16 == 32 * (warp & 3)) & (address == cute.arch.shuffle_sync(address, 0)))
    return cells(address, count)


@cute.jit
def poison():
    first = cells(I32(first_allocated()), 0)
    for row in cutlass.range(allocated_columns[-1] * TMEM_LANES // 32, unroll=1):
        assemble("st.global.b32 [$0], 0x7FFFFFFF;", [], first + I64(128 * row))


def do_alloc(text, results, destination):
    allocated_columns.append(int(re.search(r"(\d+);", text)[1]))
    assert allocated_columns[-1] in (32, 64, 128, 256, 512)
    size = 4 * TMEM_LANES * TMEM_COLUMNS
    declare = f".global .align 16 .b8 tmem[{MOST_SMS * size}]; .reg .b32 sm; .reg .b64 all;"
    mine = f"mov.u32 sm, %smid; mov.u64 all, tmem; mad.wide.u32 all, sm, {size}, all;"
    assemble(f"{{ {declare} {mine} st.shared.b64 [$0], all; }}", [], pointer_address())
    assemble(f"st.shared.b32 [$0], {first_allocated()};", [], destination)
    poison()


def do_dealloc(text, results, address):
    assert text.endswith(f", {allocated_columns[-1]};")
    require(address == first_allocated())
    poison()


def do_ld(text, results, address):
    assert f".32x32b.x{len(results)}.b32" in text and len(results).bit_count() == 1
    # One warp dawdles over the first accumulator, so that the MMAs get as far ahead as their barriers let them.
    late = (address >> 16 == 96) & (address & 0xFFFF < first_allocated() + allocated_columns[-1] // 2)
    assemble("@$0 nanosleep.u32 1000000;" * 3, [], late)
    first = reachable(address, len(results))
    return [
        assemble(f"ld.global.b32 $0, [$1+{4 * TMEM_LANES * i}];", [kind], first)[0] for i, kind in enumerate(results)
    ]


def do_commit(text, results, leader, barrier):
    cute.arch.sync_warp()
    assemble("@$0 mbarrier.arrive.shared::cta.b64 _, [$1];", [], leader, barrier)


class SharedOperand(NamedTuple):
    descriptor: I64
    format: str
    transposed: bool

    def field(self, first, bits):
        return I32((self.descriptor >> first) & ((1 << bits) - 1))

    def check(self):
        """Version 1, no base offset, and a swizzle of 128, 64 or 32 bytes."""
        mode = self.field(61, 3)
        require((self.field(46, 15) == 1) & (mode > 0) & ((mode & 1) == 0))

    def element(self, row, k):
        """By the ISA's canonical layouts. `row` counts along M or N."""
        item = 2 if "16" in self.format else 1
        start, leading, stride = (self.field(first, 14) << 4 for first in (0, 16, 32))
        shift = 8 - (self.field(61, 3) >> 1)
        width = I32(1) << shift
        if self.transposed:
            offset = (row * item & width - 1) + (row * item >> shift) * leading + (k & 7) * width + (k >> 3) * stride
        else:
            offset = (row & 7) * width + (row >> 3) * stride + k * item
        address = start + offset
        (word,) = assemble(f"ld.shared.u{8 * item} $0, [$1];", [I32], address ^ (address >> 3 & width - 16))
        if self.format == "i8":
            return word << 24 >> 24
        halves = f"cvt.rn.f16x2.{self.format}x2 w, h; cvt.u16.u32 h, w;" * (item == 1)
        widen = f"cvt.f32.{'bf16' if self.format == 'bf16' else 'f16'} $0, h;"
        return assemble(f"{{ .reg .b16 h; .reg .b32 w; cvt.u16.u32 h, $1; {halves} {widen} }}", [F32], word)[0]


def each_element(action):
    """A lane works on 4 columns of 4 rows at a time."""
    for i in range(16):
        action(i, 4 * (i // 4 * TMEM_LANES + i % 4 * 32))


def fetch(acc, first, adds, i, offset):
    acc[i] = choose(adds, assemble(f"ld.global.b32 $0, [$1+{offset}];", [acc.element_type], first)[0], 0)


def keep(acc, first, i, offset):
    assemble(f"st.global.b32 [$0+{offset}], $1;", [], first, acc[i])


def add_products(acc, a, b, column, k):
    rows = [a.element(own_lane() + 32 * i, k) for i in range(4)]
    cols = [b.element(column + i, k) for i in range(4)]
    for i in range(16):
        acc[i] = acc[i] + rows[i % 4] * cols[i // 4]


def do_mma(text, results, leader, address, a_descriptor, b_descriptor, instruction, adds):
    def field(first, bits):
        return instruction.value >> first & (1 << bits) - 1

    kind = re.search(r"kind::(\w+)", text)[1]
    a = SharedOperand(a_descriptor, OPERAND_TYPES[kind][field(7, 3)], bool(field(15, 1)))
    b = SharedOperand(b_descriptor, OPERAND_TYPES[kind][field(10, 3)], bool(field(16, 1)))
    assert field(0, 4) == field(6, 1) == field(13, 2) == field(23, 1) == field(29, 3) == 0
    assert field(4, 2) == (2 if kind == "i8" else 1) and field(24, 5) << 4 == TMEM_LANES
    a.check()
    b.check()
    require(address >> 16 == 0)
    acc = cute.make_rmem_tensor(16, I32 if kind == "i8" else F32)
    columns = field(17, 6) << 3
    memory = cells(address, columns)

    def block(column):
        first = memory + I64(4 * TMEM_LANES * column)
        each_element(partial(fetch, acc, first, adds))
        repeat(partial(add_products, acc, a, b, column), 16 if kind == "f16" else 32, 1)
        each_element(partial(keep, acc, first))

    repeat(block, columns, 4)


@cute.jit
def repeat(action: cutlass.Constexpr, end: cutlass.Constexpr, step: cutlass.Constexpr):
    for i in cutlass.range(0, end, step, unroll=1):
        action(i)


def ptx(text, results, *args, pure=False):
    found = re.search(r"tcgen05\.([a-z_]+)", text)
    if not found:
        return assemble(text, results, *args, pure=pure)
    if found[1] in ("fence", "wait", "relinquish_alloc_permit"):
        return []
    return KERNEL[f"do_{found[1]}"](text, results, *args)
