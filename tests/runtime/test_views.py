import warnings
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from gemmforge.runtime.binary import Binary
from gemmforge.runtime.function import Function
from gemmforge.runtime.launch import Launch, Parameter, View
from gemmforge.runtime.shapes import Argument, Dim
from gemmforge.runtime.views import SlowPathWarning
from tests.support.fake_kernel import SIGNATURE, M, N, affine, arguments, expected

quietly = pytest.mark.filterwarnings("ignore::gemmforge.runtime.views.SlowPathWarning")


@pytest.fixture(autouse=True)
def no_unexpected_copies(request):
    if not request.node.get_closest_marker("filterwarnings"):
        warnings.simplefilter("error", SlowPathWarning)


def embedded(x, pad=8, offset=0, step=1):
    """The same values, as a view into a buffer of NaN."""
    buffer = torch.full((*x.shape[:-1], x.shape[-1] * step + pad), torch.nan, dtype=x.dtype)
    return buffer[..., offset::step][..., : x.shape[-1]].copy_(x)


def with_views(signature, views, run, parameters=()):
    """A function whose device hands the call's views to `run`."""

    def launch(call):
        run(call.views)

    device = SimpleNamespace(model="", target="t", sms=1, resident=lambda *_: 1, refusal=lambda _: "", launch=launch)
    return Function(signature, [Binary(Launch(views, parameters, (8, 8, 8)), "t", "gluon")], lambda where: device)


def test_row_strided_views_work_in_place(fake):
    given = {name: embedded(x) if name != "alpha" else x for name, x in arguments().items()}
    out = torch.full((12, 16), torch.nan)
    affine(fake)(**given, out=out[::2, :8])
    assert torch.equal(out[::2, :8], expected(**given))
    assert out.isnan().sum() == out.numel() - 48
    assert fake.launches[0]["values"]["result"].address == out.data_ptr()


@pytest.mark.parametrize("name", ["a", "b", "bias", "c", "out"])
@pytest.mark.parametrize(
    ("awkward", "rule"),
    [
        (lambda x: embedded(x, offset=1), "address must be aligned to 16"),
        (lambda x: embedded(x, step=2), "last dimension must be contiguous"),
        (lambda x: embedded(x, pad=1) if x.dim() > 1 else embedded(x, offset=1), "16 bytes"),
        (lambda x: x.t().contiguous().t() if x.dim() > 1 else x[:1].expand(8), "contiguous"),
    ],
)
def test_awkward_views_are_exact_and_warn_once(fake, name, awkward, rule):
    function, given = affine(fake), arguments() | {"out": torch.zeros(6, 8)}
    given[name] = awkward(given[name])
    out = given.pop("out")
    with pytest.warns(SlowPathWarning, match=f"`{name}` is copied.*{rule}") as caught:
        assert function(**given, out=out) is out
    assert [warning.filename for warning in caught] == [__file__]
    assert torch.equal(out, expected(**given))
    assert torch.equal(function(**given, out=out.zero_()), expected(**given))


def test_a_known_shape_at_a_misaligned_address(fake):
    function, given = affine(fake), arguments()
    good = {**given, "b": embedded(given["b"])}
    bad = {**arguments(seed=1), "b": embedded(given["b"], offset=1)}
    function(**good)
    with pytest.warns(SlowPathWarning):
        assert torch.equal(function(**bad), expected(**bad))
    assert torch.equal(function(**good), expected(**good))


def test_expanded_rows_are_copied_only_under_a_tensor_map(fake):
    function, given = affine(fake), arguments()
    given["c"] = given["c"][0].expand(6, 8)
    assert torch.equal(function(**given), expected(**given))
    given["a"] = given["a"][0].expand(6, 16)
    with pytest.warns(SlowPathWarning, match="positive"):
        assert torch.equal(function(**given), expected(**given))


@quietly
@pytest.mark.parametrize("size", [(129, 144, 1), (1, 9, 133), (2, 1, 8), (1, 1, 1), (5, 8, 0), (1, 3, 0)])
def test_any_size(fake, size):
    given = arguments(*size)
    result = affine(fake)(**given)
    assert torch.equal(result, expected(**given))
    assert result.is_contiguous()


def test_one_row_may_have_any_stride(fake):
    given = arguments(m=1)
    given["a"] = given["a"].as_strided((1, 16), (3, 1))
    assert torch.equal(affine(fake)(**given), expected(**given))


@pytest.mark.parametrize(("m", "n"), [(0, 8), (6, 0)])
def test_empty_problems_launch_nothing(fake, m, n):
    assert affine(fake)(**arguments(m, n)).shape == (m, n)
    assert not fake.calls


@pytest.mark.parametrize("leading", [(), (2, 3), (1, 2, 3), (0, 3)])
def test_leading_dimensions(fake, leading):
    function, given = affine(fake), arguments(m=torch.Size(leading).numel())
    given["a"], given["c"] = given["a"].view(*leading, 16), given["c"].view(*leading, 8)
    for _ in range(2):
        assert torch.equal(function(**given), expected(**given))


def test_leading_dimensions_that_do_not_flatten(fake):
    given = arguments()
    given["a"], given["c"] = given["a"].view(3, 2, 16).transpose(0, 1), given["c"].view(2, 3, 8)
    out = torch.zeros(3, 2, 8).transpose(0, 1)
    with pytest.warns(SlowPathWarning, match="`a` is copied.*flatten.*`out` is copied"):
        affine(fake)(**given, out=out)
    assert torch.equal(out, expected(**given))


@quietly
def test_chunks_are_padded_with_zeros_and_copied_back_once():
    def run(views):
        assert views["c1"].as_strided((6, 4), (4, 1))[:, 3].eq(0).all()
        assert views["again"] is views["o0"]
        views["o0"].copy_(views["c1"])
        views["o1"].copy_(views["c0"])

    views = [View(f"{t[0]}{j}", t, t == "out", 16, chunk=j, chunks=2) for t in ("c", "out") for j in (0, 1)]
    function = with_views(SIGNATURE, (*views, replace(views[2], name="again", align=4)), run)
    given = arguments(n=6)
    assert torch.equal(function(**given), given["c"].roll(3, 1))
    with pytest.raises(ValueError, match="2 equal chunks"):
        function(**arguments(n=7))


@pytest.mark.parametrize("leading", [(8,), (2, 4)])
def test_column_major_outputs(leading):
    signature = replace(SIGNATURE, outputs=(Argument("out", ("float32",), (M, N), column_major=True),))
    views = (View("c", "c", False, 16), View("o", "out", True, 16, transposed=True))
    given = arguments(m=8, n=12)
    given["a"], given["c"] = given["a"].view(*leading, 16), given["c"].view(*leading, 12)
    result = with_views(signature, views, lambda views: views["o"].copy_(views["c"].T))(**given)
    assert torch.equal(result, given["c"])
    assert result.stride()[-2:] == (1, 8)


@quietly
def test_rows_that_a_kernel_leaves_unwritten_survive_a_copy():
    signature = replace(SIGNATURE, outputs=(Argument("out", ("float32",), (Dim("scattered"), N)),), leading=False)
    function = with_views(signature, (View("o", "out", True, 16),), lambda views: views["o"][1].zero_())
    result = function(**arguments(n=3), out=torch.ones(4, 3))
    assert result.sum(1).tolist() == [3, 0, 3, 3]


def test_sizes_and_strides_past_32_bits(fake):
    given = arguments(m=1)
    given["a"], given["c"] = given["a"].expand(2**31, 16), given["c"].expand(2**31, 8)
    with pytest.raises(ValueError, match="M = 2147483648 is over"):
        affine(fake)(**given)

    # Only the two rows are ever touched, so the pages between them take no memory.
    given, seen = arguments(m=2), []
    given["c"] = torch.empty(2**31 + 8, dtype=torch.uint8).as_strided((2, 8), (2**31, 1))
    specs = [replace(spec, dtypes=("uint8",)) if spec.name == "c" else spec for spec in SIGNATURE.arguments]
    for ctype in ("i64", "i32"):
        parameters = (Parameter("s", "stride", ctype, "c"),)
        function = with_views(
            replace(SIGNATURE, arguments=tuple(specs)), (View("c", "c", False, 8),), seen.append, parameters
        )
        with warnings.catch_warnings(action="ignore"):
            function(**given)
    assert [views["c"].stride(0) for views in seen] == [2**31, 8]


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize(("offset", "left"), [(0, 0), (1024, 0), (1024, 1024), (0, 16)])
@pytest.mark.parametrize("name", ["b", "bias", "out"])
def test_a_view_of_a_storage_that_was_freed_or_shrunk_is_refused(fake, name, offset, left, repeated):
    function, given = affine(fake), arguments() | {"out": torch.zeros(6, 8)}
    buffer = given[name].new_zeros(offset + given[name].numel())
    given[name] = buffer[offset:].view_as(given[name])
    if repeated:
        function(**given)
    buffer.untyped_storage().resize_(left)
    with pytest.raises(ValueError, match="no memory behind it"):
        function(**given)
    assert len(fake.launches) == repeated


@quietly
@pytest.mark.parametrize("name", ["a", "bias", "c", "out"])
def test_a_negated_view_keeps_its_sign(fake, name):
    function, given = affine(fake), arguments()
    wanted, given["out"] = expected(**given), torch.zeros(6, 8)
    function(**given)
    given[name] = torch._neg_view(-given[name])
    given["out"].zero_()
    assert torch.equal(function(**given), wanted)
