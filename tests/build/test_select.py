import pytest

from gemmforge.build.select import chains_of, select, select_all
from gemmforge.errors import Unsupported
from gemmforge.targets import TARGETS
from tests.support.fake_toolchain import make_recipe


@pytest.fixture
def chosen(tmp_path, fake_toolchain):
    def chosen(asked=(), backends=(), **keys):
        selection = select(make_recipe(tmp_path, **keys), [TARGETS.get(name, name) for name in asked], backends)
        return [f"{target}/{backend}" for target, backend in selection.served], selection.notes

    return chosen


@pytest.mark.parametrize(
    ("local", "targets", "due"),
    [
        ("gfx950", "[sm_80, sm_90a, gfx950]", "gfx950"),
        ("gfx942", "[sm_80, sm_90a, gfx950]", "sm_90a"),
        (None, "[sm_80, sm_90a]", "sm_90a"),
        (None, "[gfx950, sm_80]", "gfx950"),
    ],
)
def test_the_default_is_the_local_gpu_else_hopper_else_the_first(chosen, fake_toolchain, local, targets, due):
    fake_toolchain.local = TARGETS.get(local)
    assert chosen(targets=targets) == ([f"{due}/{backend}" for backend in TARGETS[due].backends], [])


def test_a_local_gpu_that_cannot_serve_is_passed_by_with_a_note(chosen, fake_toolchain):
    fake_toolchain.local = TARGETS["sm_80"]
    served, notes = chosen(a="e4m3")
    assert served == ["sm_90a/cutedsl", "sm_90a/gluon"]
    assert notes == ["gemm: left out for sm_80: sm_80 has no fp8 instructions"]


def test_all_leaves_out_implied_targets(chosen):
    served, notes = chosen(["all"], a="e4m3")
    assert {pair.split("/")[0] for pair in served} == {name for name, target in TARGETS.items() if target.fp8}
    assert len(notes) == sum(not target.fp8 for target in TARGETS.values())


@pytest.mark.parametrize(("asked", "keys"), [(["sm_80"], {}), (["all"], {"targets": "[sm_90a, sm_80]"})])
def test_a_named_target_must_be_served(chosen, asked, keys):
    with pytest.raises(Unsupported, match="sm_80 has no fp8"):
        chosen(asked, a="e4m3", **keys)


def test_an_implied_backend_is_left_out(chosen):
    note = "gemm: left out for sm_90a with cutedsl: cutedsl has no f16"
    assert chosen(a="f16", targets="[sm_90a]") == (["sm_90a/gluon"], [note])


@pytest.mark.parametrize(
    "arguments",
    [{"targets": "{sm_90a: [gluon, cutedsl]}"}, {"backends": ["cutedsl"]}, {"backends": ["gluon", "cutedsl"]}],
)
def test_a_named_backend_must_be_served(chosen, arguments):
    with pytest.raises(Unsupported, match="cutedsl has no f16"):
        chosen(["sm_90a"], a="f16", **arguments)


def test_a_backend_narrows_all_to_the_targets_that_have_it(chosen):
    served, _ = chosen(["all"], ["cutedsl"])
    assert served == [f"{name}/cutedsl" for name, target in TARGETS.items() if target.vendor == "nvidia"]


def test_a_target_that_the_recipe_lacks_is_refused_with_those_it_has(chosen):
    with pytest.raises(Unsupported, match=r"(?s)gemm.yaml:4:.*for gfx950.*It has sm_80 \(gluon\)"):
        chosen(["gfx950"], targets="{sm_80: gluon}")


def test_among_several_recipes_one_that_lacks_the_target_is_only_noted(tmp_path, fake_toolchain):
    recipes = [make_recipe(tmp_path, "anywhere"), make_recipe(tmp_path, "ampere", targets="[sm_80]")]
    anywhere, ampere = select_all(recipes, [TARGETS["gfx950"]], [], chains_of)
    assert anywhere.served
    assert not ampere.served
    assert ampere.notes == ["ampere: left out for gfx950, which is not among its targets"]
