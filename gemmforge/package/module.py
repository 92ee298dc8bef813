"""Prints a package's own Python: one typed, documented function for each recipe and chain."""

import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import jinja2

from ..models.architectures import ARCHITECTURES, TESTED
from ..paths import TEMPLATES
from ..runtime.graph import Graph
from ..runtime.shapes import INTEGER_BITS
from ..runtime.signature import Signature

VENDOR = "_gemmforge"


@dataclass(frozen=True)
class _Wrapper:
    """What the template needs to print one recipe's function."""

    signature: Signature | Graph
    parameters: list[str]
    result: str
    helpers: list[str]
    takes_out: bool = True


def render_module(name: str, version: str, signatures: Sequence[Signature | Graph], modules: Sequence[str]) -> str:
    # An input may have any name, so the module's own names gain underscores until they do not clash.
    taken = {argument.name for signature in signatures for argument in signature.arguments}
    names = [signature.name for signature in signatures]
    own = {word: _unused(f"_{word}", taken) for word in ("load", "functions")} | {"torch": _unused("torch", names)}
    functions = [_function(signature, f"{own['torch']}.Tensor") for signature in signatures]
    swizzles = "swizzle_scales" not in names and any(len(function.helpers) > 2 for function in functions)
    return _render(
        "__init__.py.j2", name=name, version=version, own=own, functions=functions, swizzles=swizzles, modules=modules
    )


def render_training(names: Sequence[str]) -> str:
    return _render("training.py.j2", names=names)


def render_models() -> str:
    return _render("models.py.j2", tested=TESTED, architectures=[each.prefix for each in ARCHITECTURES.values()])


def render_main() -> str:
    return _render("__main__.py.j2")


def _function(signature: Signature | Graph, tensor: str) -> _Wrapper:
    count = len(signature.outputs)
    result = tensor if count == 1 else f"tuple[{', '.join([tensor] * count)}]"
    declared = {
        argument: f"{argument.name}: {argument.number_type.__name__ if argument.is_number else tensor}"
        + " | None" * bool(argument.default)
        for argument in signature.arguments
    }
    if isinstance(signature, Graph):
        return _Wrapper(signature, list(declared.values()), result, [], takes_out=False)
    declared = {each: text + " = None" * (each.name in signature.omissible) for each, text in declared.items()}
    outs = [tensor + " | None" * (not output.scatter) for output in signature.outputs]
    out = tensor if count == 1 else f"tuple[{', '.join(outs)}]"
    positional = [text for argument, text in declared.items() if not argument.keyword]
    keywords = [text for argument, text in declared.items() if argument.keyword]
    scales = {argument.name for argument in declared if argument.keyword}
    scaled = [side for side, operand in zip("ab", declared, strict=False) if f"{operand.name}_scale" in scales]
    helpers = ["pack_a", "pack_b", *(f"quantize_{operand}" for operand in scaled)]
    if "b" in scaled and signature.arguments[1].format in INTEGER_BITS:
        helpers += ["from_gptq", "from_awq", "from_compressed_tensors"]
    return _Wrapper(signature, [*positional, "*", *keywords, f"out: {out} | None = None"], result, helpers)


def _docstring(text: str) -> str:
    """A literal that holds exactly this text, indented, whatever characters are in it."""
    escaped = "".join(
        letter if letter == "\n" or (letter.isprintable() and letter != "\\") else ascii(letter)[1:-1]
        for letter in text
    )
    return textwrap.indent('"""' + escaped.replace('"', '\\"') + '\n"""', "    ")


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES / "wheel"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["docstring"] = _docstring
    return environment.get_template(template).render(vendor=VENDOR, **values)
