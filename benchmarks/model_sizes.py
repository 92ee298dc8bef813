"""Sizes as models have them: a projection of a public model or its tensor-parallel shard, at any number of tokens."""

import functools
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from gemmforge.recipe.model import Size

_MODELS = Path(__file__).resolve().with_name("models.yaml")
_SHARDS = (1, 2, 4, 8)
_MOST_TOKENS = 16384
_HEAD_SHARE = 0.25  # a model has one head, and the other projections in every layer
# A model is sharded only while each GPU keeps this much of an MLP matrix, and must be once it would keep the most.
_LEAST_SHARD, _MOST_SHARD = 2**22, 2**28
_MOST_ELEMENTS = 2**29  # of a result, so that its check in float64 fits in memory


class Model(NamedTuple):
    hidden: int
    mlp: int
    heads: int
    key_heads: int
    head: int
    vocabulary: int

    def layer(self, ways: int = 1) -> list[tuple[int, int]]:
        """Each product's (N, K), with merged weights, on one of `ways` GPUs."""
        query, key = self.heads // ways * self.head, max(1, self.key_heads // ways) * self.head
        hidden, mlp = self.hidden, self.mlp // ways
        return [(query + 2 * key, hidden), (hidden, query), (2 * mlp, hidden), (hidden, mlp)]


@functools.cache
def models() -> dict[str, Model]:
    return {name: Model(*widths) for name, widths in yaml.safe_load(_MODELS.read_bytes()).items()}


def projections() -> dict[tuple[int, int], float]:
    """Each (N, K), and its weight in a draw."""
    found: dict[tuple[int, int], float] = {}
    for model in models().values():
        for ways in _SHARDS:
            if model.heads % ways == 0 and _LEAST_SHARD <= model.hidden * model.mlp // ways <= _MOST_SHARD:
                found |= dict.fromkeys(model.layer(ways), 1.0) | {(model.vocabulary // ways, model.hidden): _HEAD_SHARE}
    return found


def draw(
    seed: int, count: int, product: str = "forward", m: Sequence[int] = (1, _MOST_TOKENS), block: int = 1
) -> list[Size]:
    """The number of tokens is log-uniform within `m`, and the weight is whole blocks.

    `product` is a linear layer's "forward", or one of its two gradients.
    """
    generator = random.Random(seed)
    weights = {(n, k): share for (n, k), share in projections().items() if n % block == k % block == 0}
    sizes: dict[Size, None] = {}
    while len(sizes) < count:
        [(n, k)] = generator.choices(list(weights), list(weights.values()))
        tokens = round(math.exp(generator.uniform(*map(math.log, m))))
        size = {"forward": Size(tokens, n, k), "input": Size(tokens, k, n), "weight": Size(n, k, tokens)}[product]
        if size.m * size.n <= _MOST_ELEMENTS:
            sizes[size] = None
    return sorted(sizes, key=lambda size: (size.m, size.n, size.k))
