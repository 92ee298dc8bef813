import importlib
import sys
import zipfile

import pytest

from gemmforge.build.files import sha256
from gemmforge.build.results import Results
from gemmforge.build.store import Built
from gemmforge.package.wheel import write_wheel
from gemmforge.plan.plan import Plan
from gemmforge.recipe.load import load_recipes, recipes_from_text
from gemmforge.targets import TARGETS
from tests.support.handwritten import catalogue
from tests.support.oracle_device import OracleDevice, whole_views
from tests.support.training import NEEDED


@pytest.fixture
def kernels_of(tmp_path):
    """Builds of recipes, from texts or paths, with made-up binaries that the oracle device can launch."""

    def make(*texts, targets=("sm_90a",), folder="out"):
        recipes = [
            recipe for text in texts for recipe in (recipes_from_text if isinstance(text, str) else load_recipes)(text)
        ]
        return [
            made_up(recipe, TARGETS[target], tile_n, tmp_path / folder)
            for recipe in recipes
            for target in targets
            for tile_n in (128, 256)
        ]

    return make


def made_up(recipe, target, tile_n, out):
    plan = Plan(target, "gluon", 128, tile_n, 64, 2, 4)
    image = f"{recipe.name} {target} {tile_n} {recipe.epilogue}".encode()
    folder = out / sha256(image)
    folder.mkdir(parents=True, exist_ok=True)
    source, binary = folder / "kernel.py", folder / ("kernel.cubin" if target.vendor == "nvidia" else "kernel.hsaco")
    source.write_text(f"# {plan.label}\n")
    binary.write_bytes(image)
    return Built(recipe, plan, whole_views(recipe), source, binary, sha256(image), False, {}, Results(folder, ""))


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Unpacks a wheel of these kernels and imports it. Its GPU is an oracle for their first recipe."""
    site, names = tmp_path / "site", []
    monkeypatch.syspath_prepend(site)

    def do(name, kernels):
        zipfile.ZipFile(write_wheel(name, "1.0", kernels, tmp_path)).extractall(site)
        importlib.invalidate_caches()
        names.append(name)
        module, device = importlib.import_module(name), OracleDevice(kernels[0].recipe)
        monkeypatch.setattr(f"{name}._gemmforge.runtime.gpu.open_gpu", lambda where: device)
        return module

    yield do
    for name in [name for name in sys.modules if name.partition(".")[0] in names]:
        del sys.modules[name]


@pytest.fixture(scope="session")
def trainer(tmp_path_factory):
    """A wheel with all of the catalogue's `training` functions, on oracles."""
    folder = tmp_path_factory.mktemp("trainer")
    recipes = [recipe for recipe in catalogue() if recipe.name in NEEDED]
    kernels = [made_up(recipe, TARGETS["sm_90a"], 128, folder) for recipe in recipes]
    zipfile.ZipFile(write_wheel("trainer", "1.0", kernels, folder)).extractall(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        module = importlib.import_module("trainer")
    for recipe in recipes:
        module._functions[recipe.name]._open_device = lambda where, recipe=recipe: OracleDevice(recipe)
    return module
