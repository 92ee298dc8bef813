"""A step's forward kernel, with further outputs for what its backward pass needs."""

from collections.abc import Mapping
from dataclasses import replace

from ..dtypes import I64, Dtype
from ..epilogue import ir
from ..recipe.chain import Step
from ..recipe.model import Output, Recipe
from ..runtime.graph import Call
from .derived import derived_recipe
from .kernel import call_of
from .names import Names
from .tape import Tape


def saving_forward(
    step: Step,
    results: Mapping[str, ir.Node],
    saved: Mapping[str, tuple[ir.Node, Dtype]],
    names: Mapping[ir.Node, str],
    tape: Tape,
) -> tuple[Recipe, list[Call]]:
    """`saved` gives the node and dtype of each new value."""
    recipe, (*calls, plain) = step.recipe, step.calls
    namer, values = Names([*results, *step.arguments]), step.given
    inputs, outputs = list(recipe.inputs), list(recipe.outputs)
    if recipe.scatter:  # what is saved must stay in its own row
        inputs.append(ir.Input(rows := namer.new("rows"), I64, ir.Shape(ir.Extent())))
        outputs = [replace(output, scatter=rows) for output in outputs]
        calls.append(tape.glue_call("long", values["scatter"]))
        values[rows] = calls[-1].results[0]
    further = {namer.new(f"saved_{value.partition('#')[0]}"): each for value, each in saved.items()}
    stored = {**results, **{name: node for name, (node, _) in further.items()}}
    kept = ("a", "b", "problem", "layout", "acc", "terms", "gather", "fast_accum", "batch_invariant")
    variant = derived_recipe(
        recipe,
        f"{recipe.name[:64]}__saving",
        ir.Program(stored, names, recipe.program.multiples),
        step.shapes,
        inputs=inputs,
        outputs=[*outputs, *(Output(name, dtype) for name, (_, dtype) in further.items())],
        **{key: getattr(recipe, key) for key in kept},
    )
    call = replace(call_of(variant, values, [*plain.results, *saved]), source=plain.source)
    if not recipe.scatter:
        call = replace(call, plain=recipe.name, plain_results=len(plain.results))
    return variant, [*calls, call]
