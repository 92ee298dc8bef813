"""The function that a recipe becomes: it checks a call, picks a binary and launches it."""

import inspect
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _len_torch_dispatch_stack, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from . import gpu
from .autocast import autocast
from .autograd import NoBackward, needs_gradient, refuse_backward, tensors_among
from .binary import Binary, Choice, choose, of_one_backend, tuned_boxes
from .checkpoints import from_awq, from_compressed_tensors, from_gptq
from .device import Call, Device, usable_binaries
from .dispatch import UNPINNED, Pins, Work
from .integers import round_up
from .operands import pack_operand, quantize_operand
from .overlap import Overlaps, addresses_of, check_memory
from .phases import launch_phases
from .repeat import Repeat, key_reader, make_repeat
from .shapes import LARGEST_EXTENT, Sizes
from .sharding import Division
from .signature import I64_RANGE, Signature
from .stream_k import PARTIALS, Cut
from .views import CallViews, SlowPathWarning, regions_of

_CACHE_SIZE = 1024
_ROW_STEP = 16  # divides every tile's rows


class _PerThread(threading.local):
    """Argument buffers are rewritten in place, so each thread has its own."""

    def __init__(self) -> None:
        self.repeats: dict[Hashable, tuple[Repeat, bool]] = {}  # and whether a tensor requires grad


class Function:
    def __init__(
        self,
        signature: Signature,
        binaries: Sequence[Binary] | Callable[[], Sequence[Binary]],
        open_device: Callable[[torch.device], Device] | None = None,
        pins: Pins = UNPINNED,
    ) -> None:
        self.signature = signature
        self.__name__ = signature.name
        self.__doc__ = signature.docstring
        self.operator: Callable[[Sequence[Any], Any], Any] | None = None  # set by `ops.register`
        self.recorder: Callable[[Sequence[Any]], Any] | None = None  # calls it with gradients; set by `link`
        self.divisions: Sequence[Division] = ()
        self._binaries = binaries
        self._open_device = open_device
        self._pins = pins
        arguments = signature.arguments
        self._all_positional = -1 if any(argument.keyword for argument in arguments) else len(arguments)
        self._number_places = [at for at, argument in enumerate(arguments) if argument.is_number]
        self._integer_places = [at for at, argument in enumerate(arguments) if argument.integer]
        self._pick_tensors = itemgetter(*(at for at, argument in enumerate(arguments) if not argument.is_number))
        self._number_defaults = {
            at: arguments[at].default_number for at in self._number_places if arguments[at].default
        }
        self._one_output = len(signature.outputs) == 1
        self._needs_out = any(output.scatter for output in signature.outputs)
        optional = tuple(bool(argument.default) for argument in arguments if not argument.is_number)
        self._read_key = key_reader(optional)
        self._read_key_with_out = key_reader(optional + (not self._one_output,) * len(signature.outputs))
        self._thread = _PerThread()
        self._choices: dict[Hashable, Choice] = {}
        self._usable: dict[torch.device, list[Binary]] = {}
        self._warned: set[tuple[str, str]] = set()

    @property
    def binaries(self) -> Sequence[Binary]:
        if callable(self._binaries):
            self._binaries = self._binaries()
        return self._binaries

    @property
    def __signature__(self) -> inspect.Signature:
        return self.signature.for_inspect()

    def pinned(
        self,
        binary: Binary | None = None,
        splits: int | None = None,
        most_clusters: int | None = None,
        tile: int | None = None,
        multicast: tuple[int, int] | None = None,
        cut: Cut | None = None,
    ) -> "Function":
        """The same function with some choices forced, as in `Pins`. What is not given stays as it is."""
        given = vars(Pins(splits, most_clusters, tile, multicast, cut))
        pins = replace(self._pins, **{name: value for name, value in given.items() if value is not None})
        return Function(self.signature, self.binaries if binary is None else [binary], self._open_device, pins)

    def pack_a(self, a: torch.Tensor) -> torch.Tensor:
        """A plain [M, K] as the pre-tiled operand that this function takes."""
        return pack_operand(self.signature, "a", a)

    def pack_b(self, b: torch.Tensor) -> torch.Tensor:
        """A plain [N, K] as the pre-tiled or packed operand that this function takes."""
        return pack_operand(self.signature, "b", b)

    def quantize_a(self, a: torch.Tensor, *, tensor_scale: bool = False) -> tuple[torch.Tensor, ...]:
        """Floats, in the layout of `a`, as this function's `a` and `a_scale`."""
        return quantize_operand(self.signature, "a", a, tensor_scale)

    def quantize_b(self, b: torch.Tensor, *, tensor_scale: bool = False) -> tuple[torch.Tensor, ...]:
        """Floats, in the layout of `b`, as this function's `b`, `b_scale` and, if it takes one, `b_zero`.

        With `tensor_scale`, for nvfp4, the last result is one more scale, by which the recipe must multiply `acc`.
        """
        return quantize_operand(self.signature, "b", b, tensor_scale)

    def from_gptq(
        self, qweight: torch.Tensor, qzeros: torch.Tensor, scales: torch.Tensor, g_idx: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, ...]:
        """A GPTQ checkpoint's tensors, as `quantize_b` would give them."""
        return from_gptq(self.signature, qweight, qzeros, scales, g_idx)

    def from_awq(self, qweight: torch.Tensor, qzeros: torch.Tensor, scales: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """An AWQ checkpoint's tensors, in its GEMM packing, as `quantize_b` would give them."""
        return from_awq(self.signature, qweight, qzeros, scales)

    def from_compressed_tensors(
        self, weight_packed: torch.Tensor, weight_scale: torch.Tensor, weight_zero_point: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, ...]:
        """A `pack-quantized` checkpoint's tensors, as `quantize_b` would give them."""
        return from_compressed_tensors(self.signature, weight_packed, weight_scale, weight_zero_point)

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if kwargs or len(args) != self._all_positional:
            args, _ = self.signature.bind(args, kwargs)
        return self.run(args, out)

    def run(self, values: tuple[Any, ...], out: Any = None, is_operator: bool = False) -> Any:
        """Takes the values in the signature's order. With `is_operator`, the caller handles tracing and autograd."""
        traced = is_dynamo_compiling() or _len_torch_dispatch_stack() or _are_functorch_transforms_active()
        if traced and self.operator and not is_operator:
            return self.operator(values, out)
        if self._number_defaults:
            values = tuple(self._number_defaults.get(at) if each is None else each for at, each in enumerate(values))
        tensors, read_key = values, self._read_key
        numbers: Sequence[float] = ()
        outs: tuple[Any, ...] = ()
        if self._number_places:
            tensors, numbers = self._pick_tensors(values), [values[at] for at in self._number_places]
        if (out is not None or self._needs_out) and (outs := self.signature.given_outputs(out)):
            tensors, read_key = tensors + outs, self._read_key_with_out
        try:
            key = (read_key(*tensors), *map(type, numbers)) if numbers else read_key(*tensors)
            repeat, requires_grad = self._thread.repeats[key]
        except KeyError:
            repeat = None
        except (AttributeError, RuntimeError, TypeError):
            key = repeat = None  # not all are plain tensors; the checks will say which

        if repeat and self._integer_places and any(int(values[at]) not in I64_RANGE for at in self._integer_places):
            repeat = None  # ctypes would wrap it around

        results: tuple[torch.Tensor, ...] | None = None
        if repeat and (is_operator or not ((requires_grad and is_grad_enabled()) or forward_ad._current_level >= 0)):
            results = repeat(tensors, numbers)
        if results is None:
            if self.operator and not is_operator and _must_dispatch(tensors):
                return self.operator(values, out)
            if torch._C._is_any_autocast_enabled():
                cast = autocast(self.signature.arguments, values)
                if any(new is not old for new, old in zip(cast, values, strict=True)):
                    return self.run(cast, out, is_operator)
            sizes = self.signature.check(values, outs)
            if not is_operator and needs_gradient(self.__name__, tensors_among(tensors), bool(outs)):
                return self._run_recorded(values, tensors_among(tensors))
            results = self._run_checked(sizes, tensors, numbers, outs, key)
        if outs:
            torch._C._increment_version(results)
        return results[0] if self._one_output else results

    def choose(self, work: Work, where: torch.device) -> Choice:
        """The binary and grid that a call of this size gets on that device."""
        choice = self._choices.get((work, where))
        if choice is None:
            device = self._open(where)
            binaries, alike = self._usable_on(device, where), replace(work, m=round_up(work.m, _ROW_STEP))
            # Choosing among dynamic tiles is slow, so sizes that take the same tiles share one choice.
            shares = alike != work and any(each.launch.dynamic_tiles for each in binaries)
            if shares and not any(tuned_boxes(binaries, each, device) for each in (work, alike)):
                choice = self.choose(alike, where)
            else:
                choice = choose(binaries, work, device, self._pins)
            _remember(self._choices, (work, where), choice)
        return choice

    def _run_recorded(self, values: tuple[Any, ...], tensors: Sequence[torch.Tensor]) -> Any:
        if self.recorder:
            return self.recorder(values)
        return NoBackward.apply(self.__name__, refuse_backward, lambda: self.run(values), *tensors)

    def _run_checked(
        self, sizes: Sizes, given: tuple[Any, ...], numbers: Sequence[float], outs: tuple[Any, ...], key: Hashable
    ) -> tuple[torch.Tensor, ...]:
        """The general path. `given` ends with `outs`. Gives the outputs, and caches a `Repeat` if it can."""
        signature, where = self.signature, given[0].device
        if where.type == "meta":
            return signature.allocate(sizes, where, outs)
        device = self._open(where)
        work = self._work(sizes)
        check_memory(signature, tensors_among(given))
        results = signature.allocate(sizes, where, outs)
        tensors = given[: len(given) - len(outs)] + results
        overlaps = Overlaps(signature, tensors) if outs else None
        if overlaps:
            overlaps.check(addresses_of(tensors))
        multiplies = 0 not in (work.m, sum(work.segments or [work.n]), work.e)
        if not any(result.numel() for result in results) or not (multiplies or self.binaries[0].launch.phases):
            return results

        choice = self.choose(work if multiplies else Work(1, 1, 1), where)
        tensors += _workspace(choice, sizes, where)
        regions = regions_of(signature, choice.binary.launch)
        views = CallViews(signature, sizes, keep_outputs=bool(outs) and not signature.writes_every_row)
        views.add(regions, tensors)
        self._warn_of_copies(views.broken)
        specs = [signature.arguments[at] for at in self._number_places]
        named_numbers = {spec.name: spec.number_type(number) for spec, number in zip(specs, numbers, strict=True)}
        call = Call(choice.binary, choice.geometry, work, views.views, named_numbers, views.absent, views.broadcasts)
        relaunch = launch_phases(device, call, sizes, multiplies)
        views.finish()
        if relaunch and views.in_place and key:
            repeat = make_repeat(relaunch, regions, views, given, tensors, overlaps)
            _remember(self._thread.repeats, key, (repeat, any(each.requires_grad for each in tensors_among(given))))
        return results

    def _open(self, where: torch.device) -> Device:
        try:
            return (self._open_device or gpu.open_gpu)(where)
        except ValueError as error:
            raise ValueError(f"{self.__name__}: {error}") from None

    def _usable_on(self, device: Device, where: torch.device) -> list[Binary]:
        if where not in self._usable:
            binaries = usable_binaries(self.__name__, self.binaries, device)
            self._usable[where] = of_one_backend(binaries) if self.signature.batch_invariant else binaries
        return self._usable[where]

    def _work(self, sizes: Sizes) -> Work:
        work = Work.of(self.signature, sizes)
        for axis in "mnke":
            if getattr(work, axis) > LARGEST_EXTENT:
                raise ValueError(
                    f"{self.__name__}: {axis.upper()} = {getattr(work, axis)} is over {LARGEST_EXTENT}, "
                    "the most that a kernel indexes in 32 bits"
                )
        return work

    def _warn_of_copies(self, broken: list[tuple[str, str]]) -> None:
        news = [entry for entry in dict.fromkeys(broken) if entry not in self._warned]
        if news:
            reasons = "; ".join(f"{label} is copied, since {rule}" for label, rule in news)
            warnings.warn(f"{self.__name__} takes a slower path: {reasons}.", SlowPathWarning, stacklevel=5)
            self._warned.update(news)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Function":
        """Like any function, it is shared by the copies of a model that holds it."""
        return self

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}{self.__signature__}>"


def _workspace(choice: Choice, sizes: Sizes, where: torch.device) -> tuple[torch.Tensor | None, ...]:
    """A grid that shares no tile allocates no partial accumulators."""
    launch, grid = choice.binary.launch, choice.geometry
    words = grid.stream_k.workspace_words(grid.cluster, launch.tile[0] * launch.tile[1])
    sizes = replace(sizes, partials=words)
    return tuple(each.allocate(sizes, where) if words or each != PARTIALS else None for each in launch.workspace)


def _must_dispatch(values: Sequence[Any]) -> bool:
    """Whether a tracer or a tensor subclass has to see the call."""
    keys = [torch._C._dispatch_keys(value) for value in tensors_among(values)]
    return torch.jit.is_tracing() or any(own.has(torch._C.DispatchKey.Python) for own in keys)


def _remember(cache: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    if len(cache) >= _CACHE_SIZE:
        for old in list(cache)[: _CACHE_SIZE // 4]:
            cache.pop(old, None)
    cache[key] = value
