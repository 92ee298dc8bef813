"""What programs rely on, as found by running this checkout: the Python API, flags, nox sessions and recipes."""

import contextlib
import inspect
import json
import pickle
import subprocess
import sys

import click
import pytest

import gemmforge
from gemmforge.cli import main
from gemmforge.recipe.load import load_recipes
from gemmforge.recipe.serial import fingerprint
from tests.released.describe import describe_signature
from tests.released.verbs import run_verb
from tests.support.fake_toolchain import ROOT


def describe_python(scratch):
    for name in gemmforge.__all__:
        yield f"gemmforge.{name} is exported"
        if inspect.isfunction(function := getattr(gemmforge, name)):
            yield from describe_signature(f"gemmforge.{name}", function)
    if hasattr(gemmforge, "__version__"):
        yield "gemmforge has __version__"
    yield from _describe_error(scratch / "bad.yaml")


def _describe_error(path):
    """By what it does, since an argument may get a new name as long as the old one still works."""
    path.write_text("b: bf16\na: bf17\noutputs: {out: f32}\n")
    with pytest.raises(gemmforge.RecipeError) as raised:
        gemmforge.reference(path)
    kind, position = gemmforge.RecipeError, raised.value.position
    yield from (f"RecipeError is a {base.__name__}" for base in kind.__mro__[1:-1])
    place = (position.file.removeprefix(str(path.parent)), position.line, position.column)
    yield f"RecipeError.position has file, line and column {place}"

    calls = {
        "RecipeError(position, 'problem')": kind(position, "problem"),
        "RecipeError(position, 'problem', 'fix')": kind(position, "problem", "fix"),
    }
    for name in set(inspect.signature(kind).parameters) - {"position", "problem"}:
        keywords = {"position": position, "problem": "problem", name: "fix"}
        calls[f"RecipeError(position=position, problem='problem', {name}='fix')"] = kind(**keywords)
    calls["a pickled RecipeError"] = pickle.loads(pickle.dumps(kind(position, "problem", "fix")))
    attributes = [name for name in dir(raised.value) if not name.startswith("_") and not hasattr(ValueError, name)]
    for call, error in calls.items():
        values = {name: getattr(error, name) for name in [*attributes, "args"]} | {"__str__()": str(error)}
        for name, value in values.items():
            yield f"{call}.{name} == {value!r}".replace(repr(position), "position").replace(str(position), "POSITION")
    for name in attributes:
        error = kind(position, "problem", "fix")
        with contextlib.suppress(AttributeError):  # a new attribute may be read-only
            setattr(error, name, "changed")
        if "changed" in str(error):
            yield f"setting RecipeError.{name} changes the message"


def describe_flags():
    context = click.Context(main, **main.context_settings)
    commands = {f"gemmforge {verb}": main.get_command(context, verb) for verb in main.list_commands(context)}
    for name, command in {"gemmforge": main, **commands}.items():
        parameters = [each.to_info_dict() for each in command.get_params(click.Context(command, parent=context))]
        options = [each for each in parameters if each["param_type_name"] == "option"]
        required = sorted(max(each["opts"], key=len) for each in options if each["required"])
        yield f"{name} requires options ({', '.join(required)})"
        for place, argument in enumerate(each for each in parameters if each not in options):
            count = "any number of values" if argument["nargs"] < 0 else f"{argument['nargs']} value"
            yield f"{name} argument {place} takes {count}{', required' * argument['required']}"
        for option in options:
            yield from _describe_option(name, option)


def _describe_option(command, option):
    takes = "is a switch" if option["is_flag"] else f"takes {option['nargs']} value"
    # Versions of click differ in how they say that there is no default.
    default = f", default {option['default']!r}" if option["default"] else ""
    for flag in option["opts"]:
        yield f"{command} {flag} {takes}{default}"
        yield from [f"{command} {flag} may be repeated"] * option["multiple"]
        yield from (f"{command} {flag} accepts {choice}" for choice in option["type"].get("choices", ()))
    yield from (f"{command} {flag} turns off {option['opts'][0]}" for flag in option["secondary_opts"])


def describe_nox(scratch):
    pytest.importorskip("nox")
    run_verb("new", scratch / "project", "--project")
    for owner, folder in {"the checkout": ROOT, "a new project": scratch / "project"}.items():
        # With every session selected, since nox lists only those.
        command = [sys.executable, "-m", "nox", "--list", "--json", "--keywords", "not no_such_session"]
        listed = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
        yield from (f"{owner} has the session {session['session']}" for session in json.loads(listed))


def describe_recipes(release):
    """Those that are stored in a release's folder."""
    for path in sorted(release.rglob("*.yaml")):
        for recipe in load_recipes(path):
            name = f"{path.parent.name}/{recipe.name}"
            yield f"{name} has the fingerprint {fingerprint(recipe)}"
            # A fingerprint leaves these out.
            yield f"{name} has the shapes {[(size.m, size.n, size.k, size.e) for size in recipe.shapes]}"
            yield from (f"{name} names {each.target} {each.backend}" for each in recipe.wanted if each.target_named)
            yield from describe_signature(name, gemmforge.reference(path, name=recipe.name))
