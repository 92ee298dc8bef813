import zipfile

import pytest
import torch

from gemmforge.package.names import PackageError
from gemmforge.package.training import notes_on_pairings
from gemmforge.package.wheel import write_wheel
from tests.support.training import PAIRINGS, PLAIN, assert_gradients, draw

pytestmark = pytest.mark.filterwarnings("error:.*slower path")

RECIPE = "{a: bf16, b: bf16, outputs: {out: bf16}}"
PAIR = "from .. import first, second\n\ndef both(a, b):\n    return first(a, b) + second(a, b)\n"


@pytest.mark.parametrize("name", PAIRINGS)
def test_gradients_match_autograd(trainer, name):
    function = getattr(trainer.training, name)
    for leading in [(3, 50), (), (0,)]:
        assert_gradients(function, name, draw(name, leading, "cpu"))
    assert_gradients(function, name, draw(name, (9,), "cpu"), expanded=True)
    for trained in range(1 + len(PLAIN[name][1])):
        given = [tensor.requires_grad_(at == trained) for at, tensor in enumerate(draw(name, (9,), "cpu"))]
        assert_gradients(function, name, given)


@pytest.mark.parametrize("name", PAIRINGS)
def test_gradients_under_compile(trainer, name):
    compiled = torch.compile(getattr(trainer.training, name), fullgraph=True, dynamic=True, backend="aot_eager")
    assert_gradients(compiled, name, draw(name, (3, 50), "cpu"))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_gradients(compiled, name, draw(name, (5, 31), "cpu"))


@pytest.mark.parametrize("name", ["swiglu", "swiglu_mlp"])
def test_inference_saves_nothing(trainer, name, monkeypatch):
    function, given = getattr(trainer.training, name), draw(name, (9,), "cpu")
    trained = function(*given)
    monkeypatch.delitem(trainer._functions, "swiglu_train")
    with torch.no_grad():
        assert torch.equal(function(*given), trained)


@pytest.mark.parametrize("name", PAIRINGS)
def test_a_second_derivative_is_refused(trainer, name):
    given = draw(name, (9,), "cpu")
    (d_x,) = torch.autograd.grad(getattr(trainer.training, name)(*given).square().sum(), given[0], create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        d_x.sum().backward()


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
