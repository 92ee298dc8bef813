"""From the gradient of a step's `acc` to those of its operands."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from ..recipe.chain import Step
from ..recipe.model import Layout, Size
from ..recipe.signature import signature_of
from ..runtime.graph import Call, literal
from .tape import Product, Stored, Tape


def differentiate_product(step: Step, d_acc: Mapping[str, str], tape: Tape) -> list[Call]:
    """`d_acc` has a tensor for each part, or for "". Gives checks for the forward pass."""
    recipe, given = step.recipe, step.arguments
    pairs = [("a", part or "b", gradient, 0, part) for part, gradient in d_acc.items()]
    if recipe.terms > 1 and d_acc:
        whole = tape.glue("concatenated", *d_acc.values()) if recipe.b.parts else d_acc[""]
        pairs += [(f"a{term}", f"b{term}", whole, term - 1, "") for term in range(2, recipe.terms + 1)]
    by_a: dict[str, list[Product]] = {}
    prepared: dict[str, str] = {}
    for a, b, gradient, term, part in pairs:
        shapes = tuple(Size(s.m, recipe.widths(s)[part], (s.k, *s.further)[term], s.e) for s in step.shapes)
        if a not in prepared:
            prepared[a] = _rows_of(step, given[a], tape)
        _of_weight(step, gradient, prepared[a], given[b], shapes, tape)
        layout: Layout = "nn" if recipe.b_k_major else "nt"
        turned = tuple(replace(size, n=size.k, k=size.n) for size in shapes)
        product = Product(recipe, recipe.problem, layout, gradient, given[b], step.offsets, turned)
        by_a.setdefault(a, []).append(product)
    return [check for a, products in by_a.items() for check in _of_input(step, given[a], products, tape)]


def _is_turned(step: Step) -> bool:
    """Whether the weight's gradient reads `a` as [K, M]."""
    return not (step.recipe.a_k_major or step.recipe.gather or step.recipe.problem == "ragged_m")


def _rows_of(step: Step, a: str, tape: Tape) -> str:
    recipe = step.recipe
    if not (recipe.a_k_major or _is_turned(step)):
        a = tape.glue("transposed", a)
    if recipe.gather:
        return tape.glue("take_rows", a, step.arguments["gather"])
    return tape.glue("rows", a) if recipe.problem == "dense" else a


def _of_weight(step: Step, gradient: str, a: str, weight: str, shapes: tuple[Size, ...], tape: Tape) -> None:
    recipe, turned = step.recipe, _is_turned(step)
    gradient = tape.glue("rows", gradient) if recipe.problem == "dense" else gradient
    if recipe.b_k_major:
        layout, operands = "t" + "nt"[turned], (gradient, a)
        shapes = tuple(replace(size, m=size.n, n=size.k, k=size.m) for size in shapes)
    else:
        layout, operands = "tn"[turned] + "n", (a, gradient)
        shapes = tuple(replace(size, m=size.k, k=size.m) for size in shapes)
    problem = "ragged_k" if recipe.problem == "ragged_m" else recipe.problem
    product = Product(recipe, problem, cast(Layout, layout), *operands, step.offsets, shapes)
    result = tape.multiply([product], f"d_{weight}")
    tape.terms[weight].append(Stored(tape.glue("summed_like", result, weight) if problem == "batched" else result))


def _of_input(step: Step, a: str, products: list[Product], tape: Tape) -> list[Call]:
    recipe, offsets = step.recipe, step.offsets
    is_argument = "#" not in a  # of the chain, which a batched step may broadcast
    if recipe.a_k_major and not recipe.gather and not (recipe.problem == "batched" and is_argument):
        tape.terms[a] += products
        operands = (step.arguments[each.name] for each in signature_of(recipe).operands)
        check = Call(".same_batches", (a, *operands), (), source=step.source)
        return [check] * (recipe.problem == "batched")
    (term,) = tape.stored(products, f"d_{a}", offsets if recipe.gather else "")
    result = term.value
    if recipe.gather:
        index = step.arguments["gather"]
        index = tape.glue("owned", index, offsets, literal(-1)) if offsets else index
        result = tape.glue("sum_rows", result, index, tape.glue("length", a, literal(0 if recipe.a_k_major else 1)))
    result = result if recipe.a_k_major else tape.glue("transposed", result)
    tape.terms[a].append(Stored(tape.glue("summed_like", result, a) if recipe.problem == "batched" else result))
    return []
