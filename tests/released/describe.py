"""Turns signatures and JSON into lines of text, one fact each. An addition adds lines; a loss or change removes one."""

import inspect

_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def describe_signature(name, function):
    parameters = list(inspect.signature(function).parameters.values())
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    # On one line, since a new argument with no default breaks every call.
    yield f"{name} requires ({', '.join(sorted(each.name for each in named if each.default is each.empty))})"
    for place, parameter in enumerate(parameters):
        how = "by keyword" if parameter.kind == parameter.KEYWORD_ONLY else f"at {place}, {parameter.kind.description}"
        default = "" if parameter.default is parameter.empty else f", default {parameter.default!r}"
        yield f"{name} takes {parameter.name} {how}{default}"


def describe_keys(path, value):
    """Each key with its type. The objects of an array are merged."""
    yield path
    if value is not None:
        yield f"{path}: {_JSON_TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, item in value.items():
            yield from describe_keys(f"{path}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            if isinstance(item, dict):
                yield from describe_keys(f"{path}[]", item)


def describe_values(path, value):
    """Each value at its place. An object may gain keys, but an array keeps its length."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from describe_values(f"{path}.{key}", item)
    elif isinstance(value, list | tuple):
        yield f"{path} has {len(value)} items"
        for place, item in enumerate(value):
            yield from describe_values(f"{path}[{place}]", item)
    else:
        yield f"{path} = {value!r}"


def assert_kept(released, today):
    released = set(released)
    assert released, "nothing was recorded"
    lost = sorted(released - set(today))
    assert not lost, "\n  ".join(["true of the release, and no longer:", *lost])


def assert_values_kept(name, released, today):
    assert_kept(describe_values(name, released), describe_values(name, today))
