import sys
import zipfile

import pytest
import torch

from gemmforge.package.names import PackageError
from gemmforge.package.training import chains_for_pairings, notes_on_pairings
from gemmforge.package.wheel import write_wheel
from gemmforge.paths import RECIPES
from gemmforge.recipe.load import load_file
from tests.support.training import (
    PAIRINGS,
    PLAIN,
    assert_cross_entropy,
    assert_expert_mlp,
    assert_gradients,
    assert_same_gradients,
    draw,
)

pytestmark = pytest.mark.filterwarnings("error:.*slower path")

RECIPE = "{a: bf16, b: bf16, outputs: {out: bf16}}"
PAIR = "from .. import first, second\n\ndef both(a, b):\n    return first(a, b) + second(a, b)\n"


@pytest.mark.parametrize("name", PLAIN)
def test_gradients_match_autograd(trainer, name):
    function = getattr(trainer.training, name)
    for leading in [(3, 50), (), (0,)]:
        assert_gradients(function, name, draw(name, leading, "cpu"))
    assert_gradients(function, name, draw(name, (9,), "cpu"), expanded=True)
    for trained in range(1 + len(PLAIN[name][1])):
        given = [tensor.requires_grad_(at == trained) for at, tensor in enumerate(draw(name, (9,), "cpu"))]
        assert_gradients(function, name, given)


@pytest.mark.parametrize("name", PLAIN)
def test_gradients_under_compile(trainer, name):
    function = compiled(getattr(trainer.training, name))
    assert_gradients(function, name, draw(name, (3, 50), "cpu"))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_gradients(function, name, draw(name, (5, 31), "cpu"))


@pytest.mark.parametrize("name", ["swiglu", "swiglu_mlp"])
def test_inference_saves_nothing(trainer, name, monkeypatch):
    function, given = getattr(trainer.training, name), draw(name, (9,), "cpu")
    trained = function(*given)
    (saving,) = (each for name, each in trainer._functions.items() if name.startswith("swiglu__saving"))
    monkeypatch.setattr(saving, "run", None)
    with torch.no_grad():
        assert torch.equal(function(*given), trained)


@pytest.mark.parametrize("name", PLAIN)
def test_a_second_derivative_is_refused(trainer, name):
    given = draw(name, (9,), "cpu")
    (d_x,) = torch.autograd.grad(getattr(trainer.training, name)(*given).square().sum(), given[0], create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        d_x.sum().backward()


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")


def test_every_function_is_tested_and_derived_kernels_are_private(trainer):
    assert set(trainer.training.__all__) == set(PAIRINGS) == {*PLAIN, "expert_mlp", "linear_cross_entropy"}
    assert "swiglu_mlp" in trainer.__all__ and not [name for name in trainer.__all__ if "__" in name]


def test_the_expert_mlp(trainer):
    for function in trainer.training.expert_mlp, compiled(trainer.training.expert_mlp):
        assert_expert_mlp(function, "cpu")


@pytest.fixture
def loss(trainer, monkeypatch):
    """With chunks so small that the tests have several."""
    module = sys.modules["trainer.training.linear_cross_entropy"]
    monkeypatch.setattr(module, "_LEAST_ROWS", 128)
    monkeypatch.setattr(module, "_CHUNK_LOGITS", 1)
    return module.linear_cross_entropy


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy(loss, reduction):
    assert_cross_entropy(loss, "cpu", (2, 150), 203, reduction)
    assert_cross_entropy(loss, "cpu", (9,), 64, reduction, frozen=True)
    assert_cross_entropy(compiled(loss), "cpu", (2, 150), 203, reduction)


def test_cross_entropy_at_its_edges(loss):
    torch.manual_seed(0)
    x, weight = (torch.randn(rows, 16).bfloat16().requires_grad_() for rows in (4, 24))
    ignored = loss(x, weight, torch.full((4,), -100))
    assert ignored.isnan() and not any(each.any() for each in torch.autograd.grad(ignored, (x, weight)))
    assert loss(x, weight, torch.tensor([0, 24, -1, -100]), reduction="none").isnan().tolist() == [0, 1, 1, 0]
    target = torch.arange(4, dtype=torch.int32)
    # Two rows' exponentials would overflow.
    far = (x.detach() * torch.tensor([[1], [30], [0.1], [1e4]])).bfloat16().requires_grad_()
    assert_same_gradients(
        lambda x, weight: loss(x, weight, target),
        lambda x, weight: torch.nn.functional.cross_entropy(x @ weight.T, target.long()),
        [far, weight],
        result_dtype=torch.float32,
    )
    with torch.autocast("cpu", torch.bfloat16):
        assert loss(x.float(), weight.float(), target) == loss(x, weight, target)
    with pytest.raises(ValueError, match="an integer for each row"):
        loss(x, weight, target[:3])
    with pytest.raises(ValueError, match="reduction"):
        loss(x, weight, target, reduction="avg")


def test_the_recipes_that_paired_a_function_by_hand_still_give_it():
    def added(*stems):
        sources = [each for stem in stems for each in load_file(RECIPES / f"{stem}.yaml")]
        return sorted(chain.name for chain in chains_for_pairings(sources))

    assert added("linear") == []
    assert added("linear", "linear_gelu", "matmul") == ["gelu_mlp", "linear_gelu_layer", "linear_layer"]
    assert added("swiglu", "matmul") == ["swiglu_layer", "swiglu_mlp"]


@pytest.fixture
def project(tmp_path, kernels_of):
    """Writes files into a `training` folder, and gives builds of the recipes beside it."""

    def make(files, *names):
        (tmp_path / "training").mkdir()
        for name, text in files.items():
            (tmp_path / "training" / name).write_text(text)
        for name in names:
            (tmp_path / f"{name}.yaml").write_text(RECIPE)
        return kernels_of(*(tmp_path / f"{name}.yaml" for name in names))

    return make


def test_a_file_is_packed_only_with_all_its_recipes(project, install, tmp_path):
    kernels = project({"both.py": PAIR, "loop.py": "from .data import batches\nraise SystemExit"}, "first", "second")
    ones = torch.ones(8, 16, dtype=torch.bfloat16)
    module = install("paired", kernels)
    assert (module.training.__all__, module.training.both(ones, ones)[0, 0]) == (["both"], 32)
    assert notes_on_pairings(built.recipe for built in kernels) == []

    assert not any(
        "training" in name for name in zipfile.ZipFile(write_wheel("half", "1", kernels[:2], tmp_path)).namelist()
    )
    assert notes_on_pairings([kernels[0].recipe]) == [f"{tmp_path}/training/both.py is left out: it also needs second"]


@pytest.mark.parametrize(
    ("files", "extra", "message"),
    [
        ({"other.py": PAIR}, [], "must define a function with the file's name, other"),
        ({"both.py": PAIR + "from .helpers import rows"}, [], r"both\.py:5:1: the wheel will not hold that module"),
        ({"both.py": PAIR + "def ("}, [], r"both\.py:5:5: invalid syntax"),
        ({"both.py": PAIR}, ["training"], 'a recipe named "training"'),
    ],
)
def test_a_file_that_would_break_the_import_is_refused(project, tmp_path, files, extra, message):
    with pytest.raises(PackageError, match=message):
        write_wheel("broken", "1", project(files, "first", "second", *extra), tmp_path)
