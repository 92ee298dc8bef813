"""Functions as PyTorch operators, so that `torch.compile` and `torch.export` can hold them in a graph.

The overhead of `torch.library.custom_op` alone exceeds the whole host cost of `torch.mm`. So this uses the low-level
registration, and handles autograd and version counters itself.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch.utils._pytree import tree_leaves

from . import flops, inductor
from .autocast import autocast
from .autograd import NoBackward, needs_gradient, refuse_backward, tag_compile_caches, tensors_among
from .chain import ChainFunction
from .distributed import has_dtensor, on_shards
from .function import Function
from .shapes import Argument

# Python takes these as names, but a schema, an operator namespace or a traced graph does not.
_TAKEN = ("Ellipsis", "NoneType", "name", "self")
_REFUSAL = "_no_backward"

_libraries: list[torch.library.Library] = []  # operators last as long as their library


def register(functions: Sequence[Function], namespace: str, chains: Sequence[ChainFunction] = ()) -> str:
    """Defines `NAME` for each, and `NAME_out` for a function. Gives the namespace, which gains a number if in use."""
    numbered = itertools.chain([namespace], (f"{namespace}_{number}" for number in itertools.count(2)))
    namespace = next(name for name in numbered if not hasattr(getattr(torch.ops, name), _REFUSAL))
    library = torch.library.Library(namespace, "FRAGMENT")
    _libraries.append(library)
    refusal = _define(
        library,
        _REFUSAL,
        "(str function, Tensor gradient, SymInt[] shape, ScalarType dtype) -> Tensor",
        refuse_backward,
        lambda _, gradient, shape, dtype: gradient.new_empty(shape, dtype=dtype),
    )
    wanted = [function.signature.name for function in functions]
    names = _distinct([*wanted, *(f"{name}_out" for name in wanted), *(chain.__name__ for chain in chains)], [_REFUSAL])
    for function, name, out_name in zip(functions, names, names[len(functions) :], strict=False):
        function.operator = _Operators(library, function, name, out_name, refusal).call
    for chain, name in zip(chains, names[2 * len(functions) :], strict=True):
        chain.operator = _define_chain(library, chain, name)
    return namespace


def _define_chain(library: torch.library.Library, chain: ChainFunction, name: str) -> Any:
    """Dynamo sees one call, which later tracers take apart into its kernels."""
    graph = chain.graph
    names = _distinct([argument.name for argument in graph.arguments])
    fields = [f"{_kind(argument)} {field}" for argument, field in zip(graph.arguments, names, strict=True)]
    library.define(
        f"{name}({', '.join(fields)}) -> {_results(len(graph.results))}", tags=(torch.Tag.pt2_compliant_tag,)
    )
    library.impl(name, lambda *values: chain.run_locally(values), "CompositeImplicitAutograd")
    return getattr(getattr(torch.ops, library.ns), name).default


def _results(count: int) -> str:
    return "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"


class _Operators:
    """Two operators, and not two overloads of one, since `opcheck` and a cheap call both want a single schema."""

    def __init__(
        self, library: torch.library.Library, function: Function, name: str, out_name: str, refusal: Any
    ) -> None:
        self._function, self._refusal = function, refusal
        signature = self._signature = function.signature
        count = self._count = len(signature.arguments)
        outputs = ["out"] if len(signature.outputs) == 1 else [f"out_{output.name}" for output in signature.outputs]
        names = _distinct([argument.name for argument in signature.arguments] + outputs)
        kinds = [_kind(argument) for argument in signature.arguments]
        kinds += [f"Tensor(a{at}!)" for at in range(len(outputs))]
        fields = [f"{kind} {field}" for kind, field in zip(kinds, names, strict=True)]
        results = _results(len(outputs))
        self._returning = _define(library, name, f"({', '.join(fields[:count])}) -> {results}", self._run, self._fake)
        self._writing = _define(library, out_name, f"({', '.join(fields)}) -> ()", self._run_out, self._fake_out)
        library.impl(name, self._autograd, "Autograd", with_keyset=True)
        library.impl(out_name, self._autograd_out, "Autograd", with_keyset=True)
        if len(outputs) > 1:
            # It traces to `empty`, so a compiled graph holds only the writing operator.
            library.define(f"_new_{name}(int output, Tensor?[] tensors) -> Tensor")
            library.impl(f"_new_{name}", self._allocate, "CompositeImplicitAutograd")
            self._allocating = getattr(getattr(torch.ops, library.ns), f"_new_{name}").default
        torch.library.register_vmap(self._returning, self._batched, lib=library)
        for operator in (self._returning, self._writing):
            flops.offer(operator, signature)

    def call(self, values: Sequence[Any], out: Any) -> Any:
        compiling = torch.compiler.is_dynamo_compiling()
        if not compiling:
            flops.register_offered()
        signature, values = self._signature, autocast(self._signature.arguments, values)
        outs = signature.given_outputs(out)
        if has_dtensor(values) or has_dtensor(outs):
            if outs:
                raise TypeError(f"{signature.name} takes no `out=` with DTensors")
            return on_shards(signature.name, signature.arguments, self._function.divisions, self._function.run, values)
        if not outs:
            return self._returning(*values)
        if any(each is None for each in outs):
            tensors = [x for x, spec in zip(values, self._signature.arguments, strict=True) if not spec.is_number]
            outs = tuple(self._allocating(at, [*tensors, *outs]) if x is None else x for at, x in enumerate(outs))
        if not compiling and torch._C._are_functorch_transforms_active():
            self._write_by_copy(values, outs)
        else:
            self._writing(*values, *outs)
        return outs[0] if len(outs) == 1 else outs

    def _allocate(self, output: int, tensors: Sequence[torch.Tensor | None]) -> torch.Tensor:
        """`tensors` are the call's inputs and then its `out`."""
        rest = iter(tensors)
        values: list[Any] = [0 if argument.is_number else next(rest) for argument in self._signature.arguments]
        sizes = self._signature.check(values, list(rest))
        return self._signature.outputs[output].allocate(sizes, values[0].device)

    def _write_by_copy(self, values: Sequence[Any], outs: Sequence[torch.Tensor]) -> None:
        """`torch.func` cannot transform an operator of ours that mutates."""
        name = self._signature.name
        if not self._signature.writes_every_row:
            raise RuntimeError(f"{name} may leave rows of `out` as they are, so it takes no `out=` under torch.func")
        self._signature.check(values, outs)
        needs_gradient(name, tensors_among([*values, *outs]), has_out=True)
        results = self._returning(*values)
        for out, result in zip(outs, (results,) if len(outs) == 1 else results, strict=True):
            out.copy_(result)

    def _batched(self, info: Any, dims: Sequence[int | None], *values: Any) -> tuple[Any, Any]:
        """The rule for `torch.vmap`: a launch for each entry."""
        pairs = list(zip(values, dims, strict=True))
        if not info.batch_size:
            sizes = self._signature.check([x if dim is None else _entry_like(x, dim) for x, dim in pairs])
            stacks = [x.new_empty(0, *x.shape) for x in self._signature.allocate(sizes, values[0].device)]
        else:
            entries = ([x if dim is None else x.select(dim, at) for x, dim in pairs] for at in range(info.batch_size))
            results = [tree_leaves(self._returning(*entry)) for entry in entries]
            stacks = [torch.stack(column) for column in zip(*results, strict=True)]
        return (stacks[0], 0) if len(stacks) == 1 else (tuple(stacks), (0,) * len(stacks))

    def _run(self, *values: Any) -> Any:
        return self._function.run(values, None, True)

    def _run_out(self, *values: Any) -> None:
        self._function.run(values[: self._count], values[self._count :], True)

    def _fake(self, *values: Any) -> Any:
        tag_compile_caches(self._signature.name, replace(self._signature, doc=""))
        sizes = self._signature.check(values, self._signature.given_outputs(None))
        results = self._signature.allocate(sizes, values[0].device)
        return results[0] if len(results) == 1 else results

    def _fake_out(self, *values: Any) -> None:
        self._signature.check(values[: self._count], values[self._count :])

    def _autograd(self, keys: DispatchKeySet, *values: Any) -> Any:
        if _only_the_kernel_remains(keys):
            return self._function.run(values)
        name, tensors = self._signature.name, tensors_among(values)
        if needs_gradient(name, tensors, has_out=False):
            if self._function.recorder:
                return self._function.recorder(values)
            return NoBackward.apply(name, self._refusal, lambda: _redispatch(self._returning, keys, values), *tensors)
        return _redispatch(self._returning, keys, values)

    def _autograd_out(self, keys: DispatchKeySet, *values: Any) -> None:
        outs = values[self._count :]
        if _only_the_kernel_remains(keys):
            self._function.run(values[: self._count], outs)
        else:
            needs_gradient(self._signature.name, tensors_among(values), has_out=True)
            torch._C._increment_version(outs)
            _redispatch(self._writing, keys, values)


def _define(
    library: torch.library.Library, name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]
) -> Any:
    library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    library.impl(name, real, "CompositeExplicitAutograd")
    operator = getattr(getattr(torch.ops, library.ns), name).default

    def traced(*values: Any) -> Any:
        inductor.introduce(operator)
        return fake(*values)

    torch.library.register_fake(f"{library.ns}::{name}", traced, lib=library)
    return operator


_verdicts: dict[int, bool] = {}


def _only_the_kernel_remains(keys: DispatchKeySet) -> bool:
    """Whether the backend's key comes straight after autograd's, so that the redispatch can be skipped."""
    bits = keys.raw_repr()
    verdict = _verdicts.get(bits)
    if verdict is None:
        following = (keys & torch._C._after_autograd_keyset).highestPriorityTypeId()
        verdict = _verdicts[bits] = following in (DispatchKey.CUDA, DispatchKey.CPU)
    return verdict


def _redispatch(operator: Any, keys: DispatchKeySet, values: Sequence[Any]) -> Any:
    flops.register_offered()
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *values)


def _entry_like(batch: torch.Tensor, dim: int) -> torch.Tensor:
    return batch.new_empty(batch.shape[:dim] + batch.shape[dim + 1 :])


def _kind(argument: Argument) -> str:
    """As a schema spells it."""
    kind = "SymInt" if argument.integer else "float" if argument.is_number else "Tensor"
    return f"{kind}?" if argument.default else kind


def _distinct(names: Sequence[str], taken: Collection[str] = ()) -> list[str]:
    """Names that a schema accepts. Most stay as they are; the others are escaped or gain an underscore."""
    chosen: list[str] = []
    for name in names:
        name = "".join(letter if letter.isascii() else f"u{ord(letter):04x}" for letter in name)
        name = f"x{name}" if name.startswith("_") else name
        while name in chosen or name in taken or name in _TAKEN:
            name += "_"
        chosen.append(name)
    return chosen
