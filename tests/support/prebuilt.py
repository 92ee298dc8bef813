"""The binaries that tests/gpu needs. `python -m tests.support.prebuilt [PART]...` builds them, with no GPU.

The catalogue's go to OUT, as `gemmforge build` puts them there, and the others to OUT/tests. A host with no compiler
finds them in a copy of that folder.

GEMMFORGE_TEST_OUT       OUT; by default the checkout's out/
GEMMFORGE_TEST_SEEDS     how many random recipes each backend gets (200), or a range such as 40:60
"""

import argparse
import functools
import itertools
import os
import sys
from dataclasses import replace
from pathlib import Path

from gemmforge.autodiff.sources import recipes_for
from gemmforge.build.builder import build
from gemmforge.build.device import local_target
from gemmforge.build.options import Options
from gemmforge.build.pipeline import fill
from gemmforge.build.store import Failed
from gemmforge.plan.candidates import fallback_chains
from gemmforge.targets import DEFAULT_TARGET
from tests.support.cutedsl_families import build_all
from tests.support.families import PROXIES, linear_for_mma_sync, proxies
from tests.support.gradients import GRADIENT_CASES, catalogue_chains
from tests.support.handwritten import catalogue
from tests.support.inline import group, inline, tensor, within
from tests.support.operand_recipes import OPERAND_CATALOGUE, operand_recipes
from tests.support.parts_recipes import parts_recipes, terms_recipes
from tests.support.refusals import is_known_refusal
from tests.support.samples import chains_of_each_kind, compiled_once, epilogue_only_chain, one_chain, random_chain
from tests.support.total_recipes import total_recipes

OUT = Path(os.environ.get("GEMMFORGE_TEST_OUT", Path(__file__).parents[2] / "out"))
SEEDS = range(*map(int, os.environ.get("GEMMFORGE_TEST_SEEDS", "200").split(":")))
TARGET = local_target() or DEFAULT_TARGET

# The hard cases use no others of the catalogue, so that a change can be tried without building it all.
HARD_CASES = (
    "linear",
    "addmm",
    "moe_up",
    "moe_down",
    "moe_weight_grad",
    "bmm",
    "quant_fp8",
    "w8a8_fp8",
    "fp8_blockwise",
)

# Built once more with `batch_invariant`: an epilogue with FMAs, sums along n, experts, and two quantised mainloops.
INVARIANT = ("linear_gelu", "residual_sumsq", "moe_up", "fp8_blockwise", "w4a16")

# One expression a column, so that one binary with one output tries them all.
ACTIVATIONS = ("sigmoid", "silu", "softplus", "gelu", "gelu_tanh", "tanh", "erf", "relu")
EDGES = (
    "relu(acc)",
    "clamp(acc, -1, 1)",
    "maximum(acc, 0.5)",
    "maximum(0.5, acc)",
    "minimum(acc, 0.5)",
    "minimum(0.5, acc)",
    "acc - 256",
    "cast(acc, bf16) - 256",
)
# Each is valid in PyTorch too. A last bit that is wrong changes them by a whole step.
BOUNDARIES = (
    "floor(acc / 7)",
    "ceil(acc / 41)",
    "round(acc / 14)",
    "acc / 82",
    "acc / divisor >= 3",
    "floor(acc / divisor)",
    "floor(sqrt(abs(acc)))",
    "acc / 10 == 0.1",
    "floor(acc * 0.7)",
)
BITS = (
    *("x & y", "x | y", "x ^ y", "~x", "x << y", "x >> y", "x << 63", "x >> 63", "x >> 3 & 7"),
    *("byte << y", "-byte >> y", "byte << 30", "~byte & 0xF0F", "big ^ x", "(x > 0) | y", "(x > 0) ^ (y > 0)"),
)

COMPARISONS = [form.format(op) for form in ("u {} limit", "limit {} u") for op in ("<", "<=", ">", ">=")]


def by_column(expressions):
    choice = expressions[0]
    for column, expression in enumerate(expressions[1:], 1):
        choice = f"where(col(acc) % {len(expressions)} == {column}, {expression}, {choice})"
    return f"out = {choice}"


@functools.cache
def within_recipes():
    rope = "lo, hi = split(z, g); c = table[position, col(lo) % 64]; out = join(lo * c - hi, hi * c + lo, g)"
    tables = {"position": tensor("i64", "m"), "table": tensor("f32", "any", 64)}
    cases = {
        "within_head": (f"z = acc * rsqrt(mean(acc * acc, head) + 1); {rope}", within(128), tables, {}),
        "within_64": (f"z = acc; {rope}", within(64), tables, {}),
        "within_96": (f"z = acc; {rope}", within(96), tables, {}),
        "within_4": (f"z = acc; {rope}", within(4), tables, {}),
        "within_members": (
            "w, x, y, z = split(acc, g); out = w - x * c + y * sum(z, pair); peak = amax(out, block); code = x > y",
            within(32, 4),
            {"c": tensor("bf16", "m", "n/4")},
            {"peak": "f32", "code": "u4"},
        ),
        "within_joined": (
            "x, y = split(c, g); out = join(acc * x, acc + y, g); few = sum(out, quad); peak = amax(out, block)",
            within(8),
            {"c": tensor("bf16", "m", "2*n")},
            {"few": "f32", "peak": "f32"},
        ),
        "within_chunks": (
            "x, y = split(acc, halves); lo, hi = split(x - y, g); out = join(hi, lo + col(lo), g) * x",
            within(16),
            {},
            {},
        ),
    }
    groups = {"head": group("n", 128), "block": group("n", 16), "quad": group("n", 4), "pair": group("n", 2)}
    groups["halves"] = group("n", 2, "chunked")
    return {
        name: inline(text, name=name, groups=groups | {"g": g}, inputs=inputs, outputs={"out": "bf16", **outputs})
        for name, (text, g, inputs, outputs) in cases.items()
    }


def language_recipes():
    return within_recipes() | parts_recipes() | terms_recipes() | total_recipes()


@functools.cache
def hard_case_recipes():
    return language_recipes() | {
        "activations": inline(by_column([f"{op}(acc)" for op in ACTIVATIONS]), name="activations"),
        "edges": inline(by_column(EDGES), name="edges"),
        "boundaries": inline(
            by_column(BOUNDARIES), name="boundaries", inputs={"divisor": tensor("f32", "m")}, outputs={"out": "i32"}
        ),
        "bits": inline(
            by_column(BITS),
            name="bits",
            inputs={"x": tensor("i64", "m"), "y": tensor("i64", "m"), "byte": tensor("u8", "m"), "big": "int"},
            outputs={"out": "i64"},
        ),
        "uniform": inline("out = uniform(seed, acc)", name="uniform", problem="batched", inputs={"seed": "int"}),
        "thresholds": inline(
            "u = uniform(seed, acc); " + by_column(COMPARISONS),
            name="thresholds",
            inputs={"seed": "int", "limit": tensor("f32", "m")},
            outputs={"out": "bool"},
        ),
        "positions": inline(
            "z = acc + x; across = argmax(z, g); down = argmin(z, h)",
            name="positions",
            inputs={"x": tensor("f32", "m", "n")},
            groups={"g": group("n", 32), "h": group("m", 16)},
            outputs={"across": "i64", "down": "i32"},
        ),
        "defaults": inline(
            "out = where(keep, acc * alpha + bias + c, gain) + step + count",
            name="defaults",
            inputs={
                "alpha": {"dtype": "float", "default": 0.5},
                "gain": tensor("f32", "m"),
                "bias": tensor("bf16", "n") | {"default": 3},
                "c": tensor("bf16", "m", "n") | {"default": -0.25},
                "keep": tensor("bool", "m", "n") | {"default": True},
                "step": tensor("i64") | {"default": -7},
                "count": {"dtype": "int", "default": 2},
            },
        ),
        "cache_write": inline(
            "q = acc; k = acc + 1; v = acc * 2; peak = amax(acc, g)",
            name="cache_write",
            inputs={"slot": tensor("i64", "m"), "other": tensor("i32", "m")},
            groups={"g": group("n", 16)},
            outputs={
                "q": "bf16",
                "k": {"dtype": "bf16", "scatter": "slot"},
                "peak": {"dtype": "f32", "scatter": "slot"},
                "v": {"dtype": "f16", "scatter": "other"},
            },
        ),
        "turned": inline(
            "out = acc + c + wide",
            name="turned",
            inputs={
                "c": tensor("bf16", "m", "n") | {"layout": "col"},
                "wide": tensor("f32", "m", "n") | {"layout": "col"},
            },
        ),
        "powers": inline("out = 3 ** cast(acc, i32) - 1", name="powers", outputs={"out": "i64"}),
        "groups": inline(
            "z = acc + bias; peak = amax(z, across); total = sum(exp(z), across); top = amax(z, down)",
            name="groups",
            inputs={"bias": tensor("f32", "n")},
            groups={"across": group("n", 32), "down": group("m", 32)},
            outputs={"z": "e4m3", "peak": "f32", "total": "f32", "top": "f32"},
        ),
        "masked": inline(
            "out = where(mask, acc + by_row, acc * by_col)",
            name="masked",
            inputs={"mask": tensor("bool", "m", "n"), "by_row": tensor("f32", "m"), "by_col": tensor("f32", "n")},
        ),
        # Has the name and the signature of a recipe in the catalogue.
        "twin": inline(
            "out = acc - bias", name="linear", inputs={"bias": tensor("bf16", "n")}, outputs={"out": "bf16"}
        ),
    }


@functools.cache
def recipes():
    return {recipe.name: recipe for recipe in catalogue()} | hard_case_recipes() | operand_recipes()


@functools.cache
def kernels_of(name, backend):
    """Raises Unsupported if that backend does not serve the recipe."""
    if name in hard_case_recipes() | operand_recipes():
        return _sound(fill(_hard_case_chains(name, backend), Options(OUT / "tests")))
    outcome = build([recipes()[name]], [TARGET], [backend], Options(OUT))
    return _sound([*outcome.kernels, *outcome.failures])


def invariant_kernels(name, backend):
    return _sound(_build_invariant([backend], Options(OUT), [name]))


def random_kernels(seed, backends=TARGET.backends):
    """One binary for each backend."""
    return _sound(fill(_random_chains(seed, backends), Options(OUT / "tests")))


def epilogue_only_kernels(seeds, options=None):
    chains = [epilogue_only_chain(seed, TARGET) for seed in seeds if "cutedsl" in TARGET.backends]
    return fill([chain for chain in chains if chain], _aside(options or Options(OUT)))


def kernels_of_each_kind(backends=TARGET.backends):
    return _sound(_build_each_kind(backends, Options(OUT)))


def _sound(results):
    failures = [str(result) for result in results if isinstance(result, Failed)]
    assert not failures, "\n".join(failures)
    return results


def _hard_case_chains(name, backend):
    """The widest and the narrowest tile."""
    recipe = recipes()[name]
    offered = fallback_chains(recipe, TARGET, backend)
    chosen = offered[:1] if name == "twin" else dict.fromkeys((offered[0], offered[-1]))
    if name in operand_recipes() and backend == "gluon":  # these are many and slow to compile, so they take turns
        chosen = [offered[-(list(operand_recipes()).index(name) % 2)]]
    return [compiled_once(recipe, plans[0], plans) for plans in chosen]


def operand_chains(backends=TARGET.backends):
    """Of the recipes that each backend serves."""
    chains = []
    for name, backend in itertools.product(operand_recipes(), backends):
        if not is_known_refusal(recipes()[name], TARGET, backend):
            chains += _hard_case_chains(name, backend)
    return chains


def _random_chains(seed, backends):
    return [random_chain(seed, TARGET, backend) for backend in backends]


def _hard_cases_first():
    return sorted(catalogue(), key=lambda recipe: (*HARD_CASES, recipe.name).index(recipe.name))


def _build_hard(backends, options):
    chains = [
        chain
        for name, backend in itertools.product(hard_case_recipes(), backends)
        if not is_known_refusal(recipes()[name], TARGET, backend)
        for chain in _hard_case_chains(name, backend)
    ]
    chosen = [recipe for recipe in catalogue() if recipe.name in HARD_CASES]
    return [*_build_recipes(chosen, backends, options), *fill(chains, _aside(options))]


def _build_operands(backends, options):
    chosen = [recipes()[name] for name in OPERAND_CATALOGUE]
    return [*_build_recipes(chosen, backends, options), *fill(operand_chains(backends), _aside(options))]


def _build_invariant(backends, options, names=INVARIANT):
    chosen = [replace(recipes()[name], batch_invariant=True, tuning_folder=None) for name in names]
    return _build_recipes(chosen, backends, _aside(options))


def _build_each_kind(backends, options):
    return fill(chains_of_each_kind(_hard_cases_first(), TARGET, backends), options)


def _build_random(backends, options):
    built = fill([chain for seed in SEEDS for chain in _random_chains(seed, backends)], _aside(options))
    return built + epilogue_only_kernels(SEEDS[:100] if "cutedsl" in backends else (), options)


def _build_recipes(chosen, backends, options):
    """Each backend is named, so that a refusal is an error and not a note."""
    results = []
    for backend in backends:
        served = [recipe for recipe in chosen if not is_known_refusal(recipe, TARGET, backend)]
        outcome = build(served, [TARGET], [backend], options)
        results += [*outcome.kernels, *outcome.failures]
    return results


def gradient_kernels(compound, seed):
    """One binary of each recipe that it calls."""
    return _sound(fill(_gradient_chains(compound, seed), Options(OUT / "tests")))


def _gradient_chains(compound, seed):
    backend = TARGET.backends[seed % len(TARGET.backends)]
    # Plain products take the same plan every time, so that they are built once.
    return [
        one_chain(each, 0 if each.name.startswith("product__") else seed, TARGET, backend) for each in compound.recipes
    ]


def _build_gradients(backends, options):
    chains = [chain for make, seed in GRADIENT_CASES for chain in _gradient_chains(make(seed), seed)]
    distinct = {(chain.recipe.name, chain.plans): chain for chain in chains}
    return fill(list(distinct.values()), _aside(options))


def chain_kernels(sources, backend):
    return _sound(_build_recipes(recipes_for(sources), [backend], Options(OUT)))


def _build_chains(backends, options):
    return _build_recipes(recipes_for(each.chain for each in catalogue_chains()), backends, options)


def _build_proxies(backends, options):
    if "gluon" not in backends or TARGET.vendor != "nvidia":
        return []
    return [*linear_for_mma_sync(_aside(options), TARGET)[1], *proxies(PROXIES, _aside(options), TARGET)]


def _aside(options):
    return replace(options, out=options.out / "tests")


PARTS = {
    "hard": _build_hard,
    "sanitize": _build_each_kind,
    "catalogue": lambda backends, options: _build_recipes(catalogue(), backends, options),
    "operands": _build_operands,
    "invariant": _build_invariant,
    "random": _build_random,
    "chains": _build_chains,
    "gradients": _build_gradients,
    "proxies": _build_proxies,
    "cutedsl_families": lambda backends, options: build_all(_aside(options)) if "cutedsl" in backends else [],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--backend", action="append", choices=TARGET.backends)
    parser.add_argument("--jobs", type=int)
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    failed = False
    for part in given.parts or PARTS:
        results = PARTS[part](given.backend or TARGET.backends, Options(OUT, given.jobs, progress=True))
        failures = [result for result in results if isinstance(result, Failed)]
        print(*failures, f"{part}: {len(results) - len(failures)} built, {len(failures)} failed", sep="\n", flush=True)
        failed |= bool(failures)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
