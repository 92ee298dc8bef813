"""The JSON Schema for editors. `python -m gemmforge.recipe.editor > recipes/recipe.schema.json` renews it."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from ..targets import TARGETS
from .schema import ChainKeys, RecipeKeys
from .spellings import BACKEND, TARGET


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])  # None marks a key that was left out; it cannot be written

    def dict_schema(self, schema: Any) -> dict[str, Any]:
        keys, values = self.generate_inner(schema["keys_schema"]), self.generate_inner(schema["values_schema"])
        return {"type": "object", "propertyNames": keys, "additionalProperties": values}

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return {key: value for key, value in super().default_schema(schema).items() if value is not None}


def _one_or_list(item: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [item, {"type": "array", "items": item, "minItems": 1}]}


def json_schema() -> dict[str, Any]:
    schema = RecipeKeys.model_json_schema(schema_generator=_Generator)
    everything = {"enum": ["all", None]}
    backends = {"$ref": "#/$defs/Backends"}
    by_target = {
        "type": "object",
        "propertyNames": {"$ref": "#/$defs/Target"},
        "properties": dict.fromkeys(TARGETS, backends),  # so that editors offer the names
        "additionalProperties": backends,
    }
    schema["$defs"] |= {
        "Target": TARGET.json_schema(),
        "Backends": {"anyOf": [everything, _one_or_list(BACKEND.json_schema())]},
    }
    schema["$defs"]["NumberKeys"]["required"].append("default")
    keys = schema["properties"]
    keys["targets"]["anyOf"] = [everything, _one_or_list({"anyOf": [{"$ref": "#/$defs/Target"}, by_target]})]
    values = _one_or_list({"type": ["string", "number", "boolean"]})
    keys["matrix"] |= {"type": ["object", "null"], "additionalProperties": values}
    chain = ChainKeys.model_json_schema(schema_generator=_Generator)
    chain["properties"]["matrix"] = keys["matrix"]
    definitions = chain.pop("$defs") | schema.pop("$defs")
    either = {"if": {"type": "object", "required": ["chain"]}, "then": chain, "else": schema}
    return {"$schema": _Generator.schema_dialect, "$defs": definitions, **either, "title": "gemmforge recipe"}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=1))
