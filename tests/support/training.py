"""The catalogue's `training` functions in plain PyTorch, and a check of their gradients on any device."""

import torch
from torch.nn import functional as F

from gemmforge.package.training import FOLDER, read_pairing
from gemmforge.paths import RECIPES

PAIRINGS = {path.stem: read_pairing(path) for path in sorted((RECIPES / FOLDER).glob("*.py"))}
NEEDED = sorted({name for pairing in PAIRINGS.values() for name in pairing.recipes})
K, H, N = 72, 136, 40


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
}


def draw(name, leading, device):
    torch.manual_seed(0)
    tensors = [torch.randn(*leading, K), *(torch.randn(shape) / shape[-1] ** 0.5 for shape in PLAIN[name][1])]
    return [tensor.to(device, torch.bfloat16).requires_grad_() for tensor in tensors]


def assert_gradients(function, name, given, expanded=False):
    """The result, and the gradient of each tensor that requires one, against float64 autograd."""
    doubles = [tensor.detach().double().requires_grad_(tensor.requires_grad) for tensor in given]
    result, exact = function(*given), PLAIN[name][0](*doubles)
    d_out = result.new_ones(()).expand_as(result) if expanded else torch.randn_like(result)
    found = torch.autograd.grad(result, [tensor for tensor in given if tensor.requires_grad], d_out)
    wanted = torch.autograd.grad(exact, [tensor for tensor in doubles if tensor.requires_grad], d_out.double())
    for ours, theirs in zip((result, *found), (exact, *wanted), strict=True):
        assert ours.dtype == torch.bfloat16
        # Each element is rounded once, and sums terms that were rounded up to three times, by 2^-9 on average.
        typical = theirs.square().mean().sqrt().nan_to_num().item()
        torch.testing.assert_close(ours.double(), theirs, rtol=2**-6, atol=2**-5 * typical)
