"""What a recipe's function takes and gives: plain data, and the checks that follow from it.

The checks use only arithmetic and comparisons on sizes, so they also serve the symbolic sizes of `torch.compile`.
"""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from typing import TYPE_CHECKING, Any

from .shapes import Argument, Dim, Sizes

if TYPE_CHECKING:
    import torch

I64_RANGE = range(-(2**63), 2**63)


@dataclass(frozen=True)
class Rule:
    """A call's `dim` must be a multiple of `of`."""

    dim: Dim
    of: int
    reason: str


@dataclass(frozen=True)
class Signature:
    name: str
    doc: str
    problem: str
    arguments: tuple[Argument, ...]  # a, b, the inputs, then those that are keyword-only
    outputs: tuple[Argument, ...]
    rules: tuple[Rule, ...] = ()
    leading: bool = False  # `a` may have any number of leading dimensions
    batch_invariant: bool = False
    terms: int = 1
    parts: tuple[str, ...] = ()  # the arguments that take the place of `b`
    segments: tuple[tuple[str, ...], ...] = ()  # the parts in one tile, which are equally wide; some may repeat

    @property
    def operands(self) -> tuple[Argument, ...]:
        return self.arguments[: (len(self.parts) or 1) + 2 * self.terms - 1]

    @property
    def writes_every_row(self) -> bool:
        return self.problem != "ragged_m" and all(Dim("scattered") not in output.dims for output in self.outputs)

    @property
    def omissible(self) -> list[str]:
        """The inputs that a call may leave out: those with a default that no required input follows."""
        positional = [argument for argument in self.arguments if not argument.keyword]
        return [argument.name for argument in takewhile(lambda argument: argument.default, positional[::-1])]

    @property
    def docstring(self) -> str:
        """The recipe's own words, then every shape and dtype."""
        lines = [self.doc.strip() or f"The fused GEMM `{self.name}`.", "", "Args:"]
        lines += [f"    {argument.name}: {argument}" for argument in self.arguments]
        lines.append("    out: where to write the results, if not to new tensors")
        lines[-1] += "; None stands for a new one" * (len(self.outputs) > 1)
        lines += ["", "Returns:", *(f"    {output.name}: {output}" for output in self.outputs), ""]
        lines += [f"{rule.dim} must be a multiple of {rule.of}." for rule in self.rules]
        lines += [f"N is {' + '.join(self.parts)}, where a weight's name stands for its width."] * bool(self.parts)
        met = (dict.fromkeys(segment) for segment in self.segments)
        lines += [f"{' and '.join(names)} must be equally wide." for names in met if len(names) > 1]
        batched = "E may stand for any number of leading dimensions, along which operands broadcast."
        lines += [batched] * (self.problem == "batched")
        lines += ["M may stand for any number of leading dimensions."] * self.leading
        return "\n".join([*lines, "Lengths that are quotients round up."])

    def for_inspect(self) -> inspect.Signature:
        kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        defaults = dict.fromkeys(self.omissible)
        parameters = [
            inspect.Parameter(each.name, kinds[each.keyword], default=defaults.get(each.name, inspect.Parameter.empty))
            for each in self.arguments
        ]
        return inspect.Signature([*parameters, inspect.Parameter("out", kinds[True], default=None)])

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[tuple[Any, ...], Any]:
        """The values in the order of `arguments`, and what was given as `out`."""
        names = [argument.name for argument in self.arguments]
        positional = [argument.name for argument in self.arguments if not argument.keyword]
        if len(args) > len(positional):
            raise TypeError(
                f"{self.name}() takes {len(positional)} positional arguments ({', '.join(positional)}) "
                f"but {len(args)} were given"
            )
        for name in kwargs:
            if name in names[: len(args)]:
                raise TypeError(f"{self.name}() got multiple values for argument '{name}'")
            if name != "out" and name not in names:
                raise TypeError(f"{self.name}() got an unexpected argument '{name}'; it takes {', '.join(names)}")
        rest = names[len(args) :]
        missing = [name for name in rest if name not in kwargs]
        if missing and (missing := [name for name in missing if name not in self.omissible]):
            raise TypeError(f"{self.name}() is missing required arguments: {', '.join(missing)}")
        return (*args, *[kwargs.get(name) for name in rest]), kwargs.get("out")

    def given_outputs(self, out: Any) -> tuple[Any, ...]:
        """`out` as a tuple, with None for each output to allocate. It is empty if that is all of them."""
        count = len(self.outputs)
        given = (None,) * count if out is None else tuple(out) if isinstance(out, (tuple, list)) else (out,)
        if len(given) != len(self.outputs):
            names = ", ".join(output.name for output in self.outputs)
            wanted = "one tensor" if len(self.outputs) == 1 else f"a tuple of {len(self.outputs)} tensors ({names})"
            raise TypeError(f"{self.name}: `out` must be {wanted}, got {len(given)}")
        missing = [output for output, tensor in zip(self.outputs, given, strict=True) if tensor is None]
        for output in missing:
            if output.scatter:
                raise TypeError(
                    f"{self.name}: {self.output_label(output)} must be given, since `{output.scatter}` scatters its "
                    "rows and the call cannot know how many it has"
                )
        return () if len(missing) == count else given

    def check(self, values: Sequence[Any], outs: Sequence[Any] = ()) -> Sizes:
        """Refuses a wrong type, dtype, device or shape, and gives the call's sizes."""
        given = [(f"`{spec.name}`", spec, value) for spec, value in zip(self.arguments, values, strict=True)]
        given = [(label, spec, value) for label, spec, value in given if value is not None or not spec.default]
        written = zip(self.outputs, outs, strict=False)
        given += [(self.output_label(spec), spec, value) for spec, value in written if value is not None]
        for label, spec, value in given:
            self._check_type(label, spec, value, values[0])
        tensors = [entry for entry in given if not entry[1].is_number]
        sizes = self._read_sizes(tensors)
        self._check_widths(sizes)
        for label, spec, tensor in tensors:
            self._check_shape(label, spec, tensor, sizes)
        return sizes

    def allocate(self, sizes: Sizes, device: torch.device | str, outs: Sequence[Any] = ()) -> tuple[torch.Tensor, ...]:
        """Every output: those that `outs` holds, and new tensors for the rest."""
        pairs = zip(self.outputs, outs or [None] * len(self.outputs), strict=True)
        return tuple(output.allocate(sizes, device) if out is None else out for output, out in pairs)

    def output_label(self, output: Argument) -> str:
        return "`out`" if len(self.outputs) == 1 else f"`out[{self.outputs.index(output)}]` ({output.name})"

    def _check_widths(self, sizes: Sizes) -> None:
        for first, *others in self.segments:
            for other in others:
                if sizes.widths[other] != sizes.widths[first]:
                    raise ValueError(
                        f"{self.name}: `{first}` and `{other}` meet in the epilogue, so they must be equally wide, "
                        f"but they have {sizes.widths[first]} and {sizes.widths[other]} columns"
                    )
        for rule in self.rules:
            if rule.dim.length(sizes) % rule.of != 0:
                found = f"`{rule.dim.part}` has the width" if rule.dim.part else "`b` gives N ="
                raise ValueError(
                    f"{self.name}: {rule.dim} must be a multiple of {rule.of} ({rule.reason}), "
                    f"but {found} {rule.dim.size(sizes)}"
                )

    def _check_type(self, label: str, spec: Argument, value: Any, a: torch.Tensor) -> None:
        import torch

        if spec.integer:
            if not isinstance(value, (numbers.Integral, torch.SymInt)):
                raise TypeError(f"{self.name}: {label} must be a Python integer, got {type(value).__name__}")
            if isinstance(value, numbers.Integral) and int(value) not in I64_RANGE:
                raise ValueError(f"{self.name}: {label} must lie in [-2^63, 2^63), got {value}")
        elif spec.is_number:
            if not isinstance(value, (numbers.Real, torch.SymFloat, torch.SymInt)):
                raise TypeError(f"{self.name}: {label} must be a Python number, got {type(value).__name__}")
        elif not isinstance(value, torch.Tensor):
            raise TypeError(f"{self.name}: {label} must be a tensor ({spec}), got {type(value).__name__}")
        elif value.layout != torch.strided or value.is_nested:
            raise TypeError(f"{self.name}: {label} must be a dense tensor, not a sparse or nested one")
        elif str(value.dtype).removeprefix("torch.") not in spec.dtypes:
            wanted = " or ".join(f"torch.{name}" for name in spec.dtypes)
            raise TypeError(f"{self.name}: {label} must have dtype {wanted}, got {value.dtype}")
        elif value.device != a.device:
            raise ValueError(f"{self.name}: {label} is on device {value.device}, but `a` is on {a.device}")

    def _read_sizes(self, tensors: list[tuple[str, Argument, torch.Tensor]]) -> Sizes:
        """Each size comes from the first tensor that states it: an operand, a list of indices, or `out`."""
        found: dict[str, Any] = {}
        widths: dict[str, int] = {}
        for label, spec, tensor in tensors:
            if (
                spec not in self.operands
                and spec.name not in ("offsets", "gather")
                and Dim("scattered") not in spec.dims
            ):
                continue
            shape = tuple(tensor.shape)
            if self.leading and spec.row_dim == 0 and len(shape) not in (0, 2):
                if spec is self.arguments[0]:
                    found["leading"] = shape[:-1]
                shape = (math.prod(shape[:-1]), shape[-1])
            if self.problem == "batched" and (extra := len(shape) - len(spec.dims) + 1) >= 0:
                if spec in self.operands:
                    found["batches"] = self._broadcast(label, found.get("batches", ()), shape[:extra])
                    found["e"] = math.prod(found["batches"])
                shape = (found["e"], *shape[extra:])
            if len(shape) != len(spec.dims):
                raise ValueError(
                    f"{self.name}: {label} must be {len(spec.dims)}-D, of shape {spec.shape_text}, got {list(shape)}"
                )
            for dim, length in zip(spec.dims, shape, strict=True):
                if dim.axis not in ("", "any") and not spec.scatter:
                    (widths if dim.part else found).setdefault(dim.part or dim.axis, length * dim.over)
        if widths:
            found["n"] = sum(widths.values())
        return Sizes(**found, widths=widths)

    def _broadcast(self, label: str, batches: tuple[int, ...], own: tuple[int, ...]) -> tuple[int, ...]:
        pairs = list(zip_longest(batches[::-1], own[::-1], fillvalue=1))[::-1]
        if any(x != y and x != 1 and y != 1 for x, y in pairs):
            raise ValueError(
                f"{self.name}: {label} has the leading dimensions {list(own)}, "
                f"which do not broadcast with {list(batches)}"
            )
        return tuple(y if x == 1 else x for x, y in pairs)

    def _check_shape(self, label: str, spec: Argument, tensor: torch.Tensor, sizes: Sizes) -> None:
        shape = tuple(tensor.shape)
        flat = self.leading and spec.name == "a_scale" and spec.keyword and len(shape) == len(spec.dims)
        wanted = list(spec.flat_shape(sizes) if flat else spec.shape(sizes))
        for at in range(-min(len(shape), len(spec.dims)), 0):
            if spec.dims[at].axis == "any" or (spec.scatter and spec.dims[at].axis == "scattered"):
                wanted[at] = shape[at]
        if sizes.batches is not None and spec.side and len(spec.dims) - 1 <= len(shape) <= len(wanted):
            wanted = wanted[len(wanted) - len(shape) :]
            for at in range(len(shape) - len(spec.dims) + 1):
                wanted[at] = 1 if shape[at] == 1 else wanted[at]
        if len(shape) != len(wanted) or any(have != want for have, want in zip(shape, wanted, strict=True)):
            problem = f"M = {sizes.m}, N = {sizes.n}, K = {sizes.k}" + (f", E = {sizes.e}" * (self.problem != "dense"))
            problem += "".join(f", {name} = {width}" for name, width in sizes.widths.items())
            raise ValueError(
                f"{self.name}: {label} must have shape {spec.shape_text} = {wanted}, got {list(shape)} ({problem})"
            )
