"""Time the untuned sm_80 kernels, compiled for another NVIDIA GPU, beside cuBLAS there.

With no GPU it only builds them, so that a host with no compiler can time a copy of OUT.
"""

import json
from pathlib import Path

import click
import torch

from gemmforge.bench.timing import Method, race, rotation
from gemmforge.build.builder import build, build_proxies
from gemmforge.build.device import local_target
from gemmforge.build.function import function_of
from gemmforge.build.options import Options
from gemmforge.build.store import Built
from gemmforge.paths import RECIPES
from gemmforge.recipe.load import load_recipe
from gemmforge.recipe.model import Recipe, Size
from gemmforge.runtime.function import Function
from gemmforge.targets import BACKENDS, DEFAULT_TARGET, TARGETS
from gemmforge.verify import check_call, make_arguments

from .targets import PROXY_TIMES

_SIZES = [Size(m, 4096, 4096) for m in (8192, 2048, 512, 128, 16)]


def _proxies(recipe: Recipe, options: Options) -> dict[str, Function]:
    """One function a binary. Dispatch would mix sm_80's costs with this GPU's occupancy, which suits neither chip."""
    outcome = build([recipe], [TARGETS["sm_80"]], BACKENDS, options)
    results = [*outcome.failures, *build_proxies(outcome.kernels, local_target() or DEFAULT_TARGET, options)]
    if failures := [str(result) for result in results if not isinstance(result, Built)]:
        raise click.ClickException("\n".join(failures))
    kernels = [result for result in results if isinstance(result, Built)]
    return {f"{each.plan.backend} {each.plan.tile_m} x {each.plan.tile_n}": function_of([each]) for each in kernels}


def _times(recipe: Recipe, functions: dict[str, Function], size: Size) -> dict[str, float]:
    def arguments(seed: int) -> dict[str, torch.Tensor]:
        return make_arguments(recipe, size, "cuda:0", seed)

    first = arguments(0)
    for name, function in functions.items():
        if not (verdict := check_call(recipe, first, function(**first))).ok:
            raise click.ClickException(f"{name}: {verdict}")
    cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    sets = rotation(lambda seed: tuple(arguments(seed).values()), 2 * (size.m + size.n) * size.k, cache_bytes)
    result = race({"cuBLAS": lambda a, b: a @ b.T, **functions}, sets, Method(seconds=1))
    if result.failures:
        raise click.ClickException(str(result.failures))
    return {name: round(timing.microseconds, 1) for name, timing in result.timings.items()}


@click.command(help=__doc__)
@click.option("--out", type=Path, default="out", show_default=True)
@click.option("--save", type=Path, default=PROXY_TIMES, help="Default: the file that docs/targets.md is made from.")
def main(out: Path, save: Path) -> None:
    recipe = load_recipe(RECIPES / "matmul.yaml", "matmul_nt_bf16")
    functions = _proxies(recipe, Options(out))
    if local_target() is None:
        click.echo(f"Built for {DEFAULT_TARGET}. Timing needs a GPU.")
        return
    rows = {f"{size.m}, {size.n}, {size.k}": _times(recipe, functions, size) for size in _SIZES}
    result = {"gpu": torch.cuda.get_device_name(0), "torch": str(torch.__version__), "microseconds": rows}
    save.write_text(json.dumps(result, indent=2) + "\n")
    click.echo(f"Wrote {save}.")


if __name__ == "__main__":
    main()
