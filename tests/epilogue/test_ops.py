"""Each op's definition is complete, and what it states agrees with the float64 reference."""

import ast
import itertools

import pytest
import torch

from gemmforge.backends.spellings import RESERVED_NAMES, TEMPLATE_GLOBALS
from gemmforge.epilogue.ops import POINTWISE, REDUCTIONS, activations, arithmetic, bits, elementary, logic
from gemmforge.oracle import maths

RANGES = [(-7, -2), (-3, 5), (0, 0), (1, 1), (4, 4), (2, 9)]
FUNCTIONS_OF_ONE_FLOAT = [op for op in POINTWISE.values() if op.rule == "float" and op.arity == 1]


def each(ops):
    return pytest.mark.parametrize("op", list(ops), ids=lambda op: op.name)


def test_no_definition_replaces_another():
    assert len(POINTWISE) == sum(len(module.OPS) for module in (activations, arithmetic, bits, elementary, logic))
    functions = {function for op in POINTWISE.values() for function in op.kernel_functions(fast_math=False)}
    assert len(functions) == len({function.name for function in functions})


@pytest.mark.parametrize("fast_math", [False, True])
def test_every_name_that_is_defined_is_reserved(fast_math):
    module = ast.parse("\n".join(TEMPLATE_GLOBALS["op_functions"](fast_math).values()))
    assert {function.name for function in module.body} | set(TEMPLATE_GLOBALS["op_constants"]) == RESERVED_NAMES


@each(op for op in POINTWISE.values() if op.rule in ("number", "integer") and op.name != "relu")
def test_integer_bounds_and_folding_agree_with_the_reference(op):
    for ranges in itertools.product(RANGES, repeat=op.arity):
        points = list(itertools.product(*(range(low, high + 1) for low, high in ranges)))
        results = maths.POINTWISE[op.name](*torch.tensor(points).T).tolist()
        low, high = op.bounds(*ranges)
        assert low <= min(results) and max(results) <= high, ranges
        assert [op.fold(*point) for point in points] == results


@each(op for op in FUNCTIONS_OF_ONE_FLOAT if not op.sinusoid)
def test_a_function_is_monotonic_unless_it_states_its_turning_point(op):
    x = torch.linspace(-4, 4, 8001, dtype=torch.float64)
    x = x[x > 0] if op.positive_argument == 0 else x
    y = maths.POINTWISE[op.name](x)
    if minimum := op.turning_point:
        assert (y[x < minimum.x].diff() < 0).all() and (y[x > minimum.x].diff() > 0).all()
        assert 0 <= maths.POINTWISE[op.name](x.new_tensor(minimum.x)) - minimum.lower_bound < 1e-12
    else:
        assert (y.diff() >= 0).all() or (y.diff() <= 0).all()


@each(op for op in REDUCTIONS.values() if not op.base)
def test_a_reduction_is_its_combiner_with_its_identity_as_padding(op):
    for low, high in RANGES:
        pairs = torch.tensor(list(itertools.product(range(low, high + 1), repeat=2)))
        combine, results = maths.POINTWISE[op.combiner], maths.reduce(op.name, pairs, 2)[:, 0]
        assert torch.equal(combine(*pairs.T), results)
        assert torch.equal(combine(pairs, torch.tensor(op.identity(low, high))), pairs)
        least, greatest = op.bounds((low, high), 2)
        assert least <= results.min() and results.max() <= greatest
