"""The catalogue's `training` functions in plain PyTorch, and a check of their gradients on any device."""

import functools

import torch
from torch.nn import functional as F

from gemmforge.package.training import FOLDER, read_pairing
from gemmforge.paths import RECIPES
from gemmforge.recipe.chain import Chain
from gemmforge.recipe.load import find_recipe_files, load_file
from tests.support.oracle_device import wheel_on_oracles

PAIRINGS = {path.stem: read_pairing(path) for path in sorted((RECIPES / FOLDER).glob("*.py"))}
K, H, N = 72, 136, 40


@functools.cache
def needed():
    """The recipes and chains that those functions import."""
    names = {name for pairing in PAIRINGS.values() for name in pairing.recipes}
    return [each for path in find_recipe_files([RECIPES]) for each in load_file(path) if each.name in names]


def needed_chains():
    return [each for each in needed() if isinstance(each, Chain)]


def trainer_on_oracles(folder):
    return wheel_on_oracles("trainer", needed(), folder)


def _prenorm_mlp(x, norm_weight, gate, up, down):
    normed = F.rms_norm(x, x.shape[-1:], norm_weight, 1e-6)
    return x + F.linear(F.silu(F.linear(normed, gate)) * F.linear(normed, up), down)


def _swiglu(x, gate_up):
    gate, up = F.linear(x, gate_up).chunk(2, -1)
    return F.silu(gate) * up


# Each function, and the shapes of its weights.
PLAIN = {
    "linear": (F.linear, [(N, K), (N,)]),
    "linear_gelu": (lambda *given: F.gelu(F.linear(*given)), [(N, K), (N,)]),
    "gelu_mlp": (lambda *given: F.linear(F.gelu(F.linear(*given[:3])), *given[3:]), [(H, K), (H,), (N, H), (N,)]),
    "swiglu": (_swiglu, [(2 * H, K)]),
    "swiglu_mlp": (lambda x, gate_up, down: F.linear(_swiglu(x, gate_up), down), [(2 * H, K), (N, H)]),
    "prenorm_mlp": (_prenorm_mlp, [(K,), (H, K), (H, K), (K, H)]),
}


def draw(name, leading, device):
    torch.manual_seed(0)
    tensors = [torch.randn(*leading, K), *(torch.randn(shape) / shape[-1] ** 0.5 for shape in PLAIN[name][1])]
    return [tensor.to(device, torch.bfloat16).requires_grad_() for tensor in tensors]


def assert_gradients(function, name, given, expanded=False):
    assert_same_gradients(function, PLAIN[name][0], given, expanded)


def assert_same_gradients(function, plain, given, expanded=False, result_dtype=torch.bfloat16):
    """The result, and the gradient of each tensor that requires one, against float64 autograd."""
    doubles = [tensor.detach().double().requires_grad_(tensor.requires_grad) for tensor in given]
    result, exact = function(*given), plain(*doubles)
    d_out = result.new_ones(()).expand_as(result) if expanded else torch.randn_like(result)
    found = torch.autograd.grad(result, [tensor for tensor in given if tensor.requires_grad], d_out)
    wanted = torch.autograd.grad(exact, [tensor for tensor in doubles if tensor.requires_grad], d_out.double())
    for ours, theirs in zip((result, *found), (exact, *wanted), strict=True):
        assert ours.dtype == (result_dtype if ours is result else torch.bfloat16)
        # Each element is rounded once, and sums terms that were rounded up to three times, by 2^-9 on average.
        typical = theirs.square().mean().sqrt().nan_to_num().item()
        torch.testing.assert_close(ours.double(), theirs, rtol=2**-6, atol=2**-5 * typical)


def assert_expert_mlp(function, device, tokens=(3, 21)):
    """One choice is of no expert, and one expert has no token."""
    torch.manual_seed(0)
    shapes = [(*tokens, K), (5, 2 * H, K), (5, N, H)]
    x, *weights = (torch.randn(shape) / (shape[-1] ** 0.5 if at else 1) for at, shape in enumerate(shapes))
    given = [each.to(device, torch.bfloat16).requires_grad_() for each in (x, *weights, torch.randn(4, K) / K**0.5)]
    experts = torch.rand(*tokens, 4).topk(2).indices.to(device)
    experts.view(-1)[0] = -1

    def routed(mlp):
        def run(x, gate_up, down, router):
            shares = F.linear(x.double(), router.double()).softmax(-1).gather(-1, experts.clamp(min=0))
            return mlp(x, gate_up, down, shares, experts)

        return run

    def plain(x, gate_up, down, shares, experts):
        each = [F.linear(_swiglu(x, gate_up[e]), down[e]) * (shares * (experts == e)).sum(-1, True) for e in range(5)]
        return sum(each)

    assert_same_gradients(routed(function), routed(plain), given)


def assert_cross_entropy(function, device, rows, vocabulary, reduction, frozen=False):
    torch.manual_seed(0)
    floats = (torch.randn(*rows, K) * 2, torch.randn(vocabulary, K) / K**0.5)
    floats[0].view(-1, K)[5::97] *= 32  # rows whose exponentials would overflow
    x, weight = (each.to(device, torch.bfloat16).requires_grad_() for each in floats)
    target = torch.randint(vocabulary, rows).masked_fill(torch.rand(rows) < 0.2, 3).to(device)

    def plain(x, weight):
        losses = F.cross_entropy(
            F.linear(x, weight).flatten(0, -2), target.flatten(), ignore_index=3, reduction=reduction
        )
        return losses.view(rows) if reduction == "none" else losses

    def ours(x, weight):
        return function(x, weight, target, 3, reduction)

    assert_same_gradients(ours, plain, [x, weight.requires_grad_(not frozen)], result_dtype=torch.float32)
    with torch.no_grad():
        torch.testing.assert_close(ours(x, weight).double(), plain(x.double(), weight.double()), rtol=1e-4, atol=1e-4)
