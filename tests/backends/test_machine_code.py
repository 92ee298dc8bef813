"""The real compilers: the sample recipes build, and the lane analysis shows in the instructions."""

import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from gemmforge.build import toolchain
from gemmforge.build.options import Options
from gemmforge.build.pipeline import FallbackChain, fill
from gemmforge.build.store import Built
from gemmforge.plan.candidates import fallback_chains
from gemmforge.plan.plan import Plan
from gemmforge.recipe.load import find_recipe_files, load_recipes
from gemmforge.targets import BACKENDS, TARGETS
from tests.support.inline import group, inline, tensor

HOPPER = TARGETS["sm_90a"]
SAMPLES = find_recipe_files([Path(__file__).parents[1] / "recipes" / "good"])


def compiled(recipe, plans, folder):
    [built] = fill([FallbackChain(recipe, plans)], Options(folder, jobs=1))
    assert isinstance(built, Built), str(built)
    return built


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_a_sample_recipe_builds(path, tmp_path):
    """One chain of each, and the backends by turns. test_source.py renders the others."""
    recipe, turn = load_recipes(path)[-1], SAMPLES.index(path)
    built = compiled(recipe, fallback_chains(recipe, HOPPER, BACKENDS[turn % 2])[-1 - turn % 3], tmp_path)
    assert built.image.startswith(b"\x7fELF") and not built.resources["spilled_bytes"]


@pytest.mark.parametrize(
    ("backend", "index"), [("gluon", "col(acc) % 64"), *((backend, "col(acc) + 64") for backend in BACKENDS)]
)
def test_contiguous_reads_are_wide_loads(backend, index, tmp_path):
    """Each table has another element size, so an instruction's width tells whose load it is."""
    recipe = inline(
        f"out = acc + along[{index}] + strided[3 * col(acc)] + shared[col(acc) // 8]",
        inputs={"along": tensor("f32", "any"), "strided": tensor("bf16", "any"), "shared": tensor("i8", "any")},
    )
    built = compiled(recipe, (Plan(HOPPER, backend, 64, 32, 64, 2, 4, subtile_n=32, prefetch=0, buffers=1),), tmp_path)
    listing = subprocess.check_output([toolchain.nvidia_tool("nvdisasm"), "--no-dataflow", built.binary], text=True)
    widths = Counter(re.findall(r"\bLDG\.E(?:\.[US]?(\d+))?", listing))
    # A thread holds 4 pairs of columns: one load for each pair of `along`, and for each element of `strided`.
    assert set(widths) == {"64", "16", "8"}, widths
    assert widths["64"] % 4 == 0 and widths["16"] == 2 * widths["64"] and widths["8"] <= widths["64"], widths


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("invariant", [False, True])
def test_only_a_batch_invariant_epilogue_has_no_fma(backend, invariant, tmp_path):
    inputs = {"scale": tensor("f32", "m"), "bias": tensor("f32", "n")}
    recipe = inline("out = acc * scale + bias", inputs=inputs, batch_invariant=invariant)
    built = compiled(recipe, (Plan(HOPPER, backend, 64, 32, 64, 2, 4, subtile_n=32, prefetch=0, buffers=1),), tmp_path)
    listing = subprocess.check_output([toolchain.nvidia_tool("nvdisasm"), "--no-dataflow", built.binary], text=True)
    assert ("FFMA" not in listing) == invariant


def machine_code(recipe, tmp_path):
    """Of a tile in which a thread holds 2 rows of 4 pairs of columns."""
    plan = Plan(HOPPER, "cutedsl", 64, 32, 64, 2, 4, subtile_n=32, prefetch=0, buffers=1)
    binary = compiled(recipe, (plan,), tmp_path).binary
    return subprocess.check_output([toolchain.nvidia_tool("nvdisasm"), "--no-dataflow", binary], text=True)


def test_a_periodic_vector_is_one_wide_load_that_lanes_share(tmp_path):
    code = machine_code(inline("out = acc + along[col(acc) % 64]", inputs={"along": tensor("f32", 64)}), tmp_path)
    assert re.findall(r"\bLDG\.E(?:\.[US]?(\d+))?", code) == ["64"]


def test_philox_runs_once_for_the_columns_that_share_a_counter(tmp_path):
    code = machine_code(inline("out = acc * uniform(seed, acc)", inputs={"seed": "int"}), tmp_path)
    # 16 elements are 4 counters, and each takes 10 rounds of 2 products, of which the first few are shared.
    assert 4 * 14 <= len(re.findall(r"IMAD\.WIDE\.U32 .*-0x(?:2daee0ad|326172a9)", code)) <= 4 * 20


def test_lanes_divide_the_sums_that_are_only_stored(tmp_path):
    """Eight lanes hold each of a thread's 8 columns. A butterfly for each would take 24 shuffles."""
    listing = machine_code(inline("out = sum(acc, down)", groups={"down": group("m", 16)}), tmp_path)
    copies = listing.count("STG")  # of the epilogue, in which a lane is left with one sum
    assert copies in (1, 2) and listing.count("SHFL.BFLY") == 7 * copies


def test_an_epilogue_that_does_not_read_acc_moves_16_bytes_at_a_time_with_no_mainloop(tmp_path):
    recipe = inline("out = 2 * x", inputs={"x": tensor("bf16", "m", "n")}, outputs={"out": "bf16"})
    binary = compiled(recipe, fallback_chains(recipe, HOPPER, "cutedsl")[0], tmp_path).binary
    listing = subprocess.check_output([toolchain.nvidia_tool("nvdisasm"), "--no-dataflow", binary], text=True)
    assert set(re.findall(r"\b(?:LDG|STG|HGMMA|UTMALDG)[\w.]*", listing)) == {"LDG.E.128", "STG.E.128"}
