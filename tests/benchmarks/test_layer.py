import pytest
import torch

from benchmarks import layer
from benchmarks.model_sizes import Model
from benchmarks.suite import FOLDER
from gemmforge.bench.measure import Refused
from gemmforge.oracle import reference_function
from gemmforge.recipe.load import load_recipes
from tests.support.prebuilt import recipes


def test_the_fused_layer_is_the_baselines_layer():
    model = Model(hidden=256, mlp=384, heads=4, key_heads=2, head=64, vocabulary=0)
    known = recipes() | {recipe.name: recipe for recipe in load_recipes(FOLDER / "recipes" / "layer.yaml")}
    kernels = [reference_function(known[name]) for name in layer.recipes_of(model)]
    torch.manual_seed(0)
    given = layer._arguments(model, 9, torch.device("cpu"))
    layer._check(layer.fused(kernels, layer._rstd, given), given)
    with pytest.raises(Refused, match="wrong results"):
        layer._check(layer.fused(kernels, layer._rstd, given._replace(sin=-given.sin)), given)
