import pytest
import torch

from benchmarks import layer
from benchmarks.model_sizes import Model
from benchmarks.suite import FOLDER
from gemmforge.bench.measure import Refused
from gemmforge.oracle import reference_function
from gemmforge.recipe.load import load_recipes
from tests.support.prebuilt import recipes

MODEL = Model(hidden=256, mlp=384, heads=4, key_heads=2, head=64, vocabulary=0)


def layer_of(contender):
    known = recipes() | {recipe.name: recipe for recipe in load_recipes(FOLDER / "recipes" / "layer.yaml")}
    torch.manual_seed(0)
    given = layer._arguments(MODEL, 9, torch.device("cpu"))
    return [reference_function(known[name]) for name in layer.recipes_of(MODEL)[contender]], given


def test_the_layer_on_a_checkpoint_is_the_baselines_but_for_its_pairs():
    kernels, given = layer_of(layer.CHECKPOINT)
    results = layer.on_checkpoint(kernels, layer._checkpoint(given), given)
    layer._check(results, given, halves=True)
    with pytest.raises(Refused, match="wrong results"):
        layer._check(results, given)


def test_the_fused_layer_is_the_baselines_layer():
    kernels, given = layer_of("ours")
    layer._check(layer.fused(kernels, layer._rstd, given), given)
    with pytest.raises(Refused, match="wrong results"):
        layer._check(layer.fused(kernels, layer._rstd, given._replace(sin=-given.sin)), given)
