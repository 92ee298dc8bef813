"""The runtime's frozen dataclasses as JSON values."""

import dataclasses
import functools
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")


def key_of(field: dataclasses.Field[Any]) -> str:
    """What a field is stored under. A field that is renamed keeps its released key, in its metadata."""
    return field.metadata.get("key", field.name)


def encode(value: Any) -> Any:
    """Every field is written, defaults too, so that a stored value never changes its meaning."""
    if dataclasses.is_dataclass(value):
        return {key_of(field): encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return [encode(item) for item in value] if isinstance(value, tuple) else value


def decode(kind: type[T], data: Mapping[str, Any]) -> T:
    nested = _nested_classes(typing.cast(type, kind))
    names = _names_by_key(typing.cast(type, kind))
    return kind(**{names[key]: _decode_field(nested.get(names[key]), value) for key, value in data.items()})


def _decode_field(kind: type | None, value: Any) -> Any:
    if isinstance(value, list):
        return tuple([_decode_field(kind, item) for item in value])
    return value if kind is None or value is None else decode(kind, value)


@functools.cache
def _names_by_key(kind: type) -> dict[str, str]:
    return {key_of(field): field.name for field in dataclasses.fields(kind)}


@functools.cache
def _nested_classes(kind: type) -> dict[str, type]:
    """The fields that hold a dataclass, or a tuple of them."""
    return {
        name: typing.cast(type, inner)
        for name, hint in typing.get_type_hints(kind).items()
        for inner in (hint, *typing.get_args(hint))
        if dataclasses.is_dataclass(inner)
    }
