"""Format 1 of a tuning table, as pydantic models, and the message for each way in which a table can break it."""

import dataclasses
import json
import typing
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, create_model

from ..errors import Position, RecipeError, suggest
from ..runtime.codec import key_of
from .plan import Plan

FORMAT = 1
UNBOUNDED = (0, 2**63 - 1)
REPAIR_HINT = "Fix the table by hand, or restore it from version control."

# The target is stored once for the whole table.
PLAN_FIELDS = [field for field in dataclasses.fields(Plan) if field.name != "target"]


class _EntryHeader(BaseModel):
    """The rest of an entry is checked only for the recipe that uses it, so one bad entry spoils no other."""

    model_config = ConfigDict(strict=True, defer_build=True)

    recipe: str
    plan: dict[str, Any]


class _StoredTable(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)

    format: int
    gpu: str
    target: str
    entries: list[_EntryHeader]


def parse_table(data: bytes, file: str) -> dict[str, Any]:
    """Gives the JSON itself and not a model, since the tuner writes other entries back exactly as they were."""
    here = Position(file)
    try:
        table = json.loads(data)
    except json.JSONDecodeError as error:
        raise RecipeError(Position(file, error.lineno, error.colno), f"not JSON: {error.msg}", REPAIR_HINT) from error
    except (ValueError, RecursionError) as error:
        raise unreadable(file, error) from error

    # Before the other keys, which another format may have changed.
    if isinstance(table, dict) and type(table.get("format")) is int and table["format"] != FORMAT:
        raise RecipeError(here, f"the tuning table has format {table['format']}, not {FORMAT}", "Upgrade gemmforge.")
    try:
        _StoredTable.model_validate(table)
    except ValidationError as error:
        match error.errors()[0]["loc"]:
            case ("entries", int(index), *_):
                problem = f'entry {index + 1} needs "recipe", a name, and "plan", an object'
            case ("gpu" | "target" | "entries" as key,):
                problem = f'the tuning table needs "{key}", a {"list" if key == "entries" else "str"}'
            case _:
                problem = 'a tuning table is an object with "format", "gpu", "target" and "entries"'
        raise RecipeError(here, problem, REPAIR_HINT) from None
    return table


def unreadable(file: str, error: Exception) -> RecipeError:
    return RecipeError(Position(file), f"the tuning table cannot be read: {error}", REPAIR_HINT)


class _StoredObject(BaseModel):
    """A field's description completes the sentence `"KEY" must be ...`."""

    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True)
    noun: ClassVar[str]

    @classmethod
    def read(cls, values: dict[str, Any]) -> Self:
        """Raises a ValueError that names one fault."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # An unknown key comes first, since a misspelt key is also a missing one.
            fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        key = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            raise ValueError(f'the {cls.noun} has an unknown key "{key}". {suggest(key, fields)}')
        if key not in values:
            raise ValueError(f'the {cls.noun} has no "{key}"')
        if fault["type"] == "greater_than_equal" and fault["loc"] == (key,):
            raise ValueError(f'"{key}" cannot be {values[key]}: it must be {fault["ctx"]["ge"]} or more')
        raise ValueError(f'"{key}" must be {fields[key].description}, not {json.dumps(values[key])}')


class StoredEntry(_StoredObject):
    noun = "entry"

    recipe: str
    fingerprint: Any = None
    pinned: Any = False
    note: Any = None
    plan: dict[str, Any]
    ranges: list[dict[str, Any]] = Field([{}], description="a list of objects")


def _ascending(bounds: tuple[int, int]) -> tuple[int, int]:
    if bounds[0] > bounds[1]:
        raise ValueError("the bounds are in the wrong order")
    return bounds


_Bound = Annotated[int, Field(strict=True, ge=0)]
_Bounds = Annotated[
    tuple[_Bound, _Bound],
    Field(strict=False, description="[lowest, highest]"),  # not strict, since JSON gives a list
    AfterValidator(_ascending),
]


class StoredRange(_StoredObject):
    noun = "range"

    m: _Bounds = UNBOUNDED
    n: _Bounds = UNBOUNDED
    k: _Bounds = UNBOUNDED
    e: _Bounds = UNBOUNDED
    splits: int | None = Field(None, ge=1, description="a whole number, 1 or more")


class _PlanObject(_StoredObject):
    noun = "plan"


def _plan_field(field: dataclasses.Field[Any]) -> Any:
    # The backend is read as any text, since only the table's target says which are allowed.
    kind = typing.cast(type, field.type) if field.type in (int, bool) else str
    lowest = 0 if field.name in ("prefetch", "buffers") or field.default == 0 else 1
    default = ... if field.default is dataclasses.MISSING else field.default
    description = f"of type {kind.__name__}"
    return kind, Field(default, alias=key_of(field), ge=lowest if kind is int else None, description=description)


# Made from `Plan`, so that a new field there needs no change here.
StoredPlan = create_model(
    "StoredPlan", __base__=_PlanObject, **{field.name: _plan_field(field) for field in PLAN_FIELDS}
)
