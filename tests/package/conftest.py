import importlib
import sys
import zipfile

import pytest

from gemmforge.package.wheel import write_wheel
from gemmforge.recipe.load import load_recipes, recipes_from_text
from gemmforge.targets import TARGETS
from tests.support.oracle_device import OracleDevice, made_up
from tests.support.training import trainer_on_oracles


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
    return trainer_on_oracles(tmp_path_factory.mktemp("trainer"))
