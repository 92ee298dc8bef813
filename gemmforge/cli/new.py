import importlib.metadata
import json
import keyword
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import click
import jinja2
import yaml

from ..autodiff.sources import Source, with_steps
from ..errors import suggest
from ..files import write_atomically
from ..package.models import MODELS, for_models
from ..package.training import FOLDER, Pairing, read_pairing
from ..paths import PACKAGE, RECIPES, TEMPLATES
from ..recipe.chain import Chain
from ..recipe.load import find_recipe_files, load_file, load_one, load_recipes, recipes_from_text
from ..recipe.model import Recipe
from ..recipe.schema import ChainKeys, RecipeKeys

_DEFAULT_ENTRY = "linear_gelu"
_THIN_SESSIONS = {
    "verify": "Check kernels on the GPU, or else in the simulator.",
    "bench": "Time kernels beside their baselines. Needs a GPU.",
    "tune": "Search for the fastest plans, and write them to recipes/tuning. Needs a GPU.",
}
# Shown, commented out, where the entry does not use them.
_FURTHER_KEYS = {
    "inputs": "{bias: {shape: [n], dtype: bf16}, alpha: float}",
    "groups": "{block: {axis: n, size: 128}}",
    "epilogue": "out = relu(acc)",
    "targets": "[sm_90a, gfx950]",
    "shapes": "[{m: 4096, n: 4096, k: 4096}]",
    "fast_math": "true",
    "backward": "save",
}


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--from", "entry", help=f"The catalogue entry to start from. Default: {_DEFAULT_ENTRY}.")
@click.option("--project", is_flag=True, help="Make PATH a folder with recipes/, a noxfile and a README.")
@click.option(
    "--training", metavar="NAME", help="Make a project from one of the catalogue's training functions, and its recipes."
)
@click.option("--models", is_flag=True, help="Make a project with the recipes that a wheel's `models.patch` uses.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON on standard output.")
def new(path: Path, entry: str | None, project: bool, training: str | None, models: bool, as_json: bool) -> None:
    """Start a commented recipe at PATH, or a kernel project. Never overwrites a file."""
    if training and entry:
        raise click.UsageError("--training brings its own recipes, so leave out --from.")
    if models and (entry or training):
        raise click.UsageError("--models brings its own recipes, so leave out --from and --training.")
    origin = _catalogue_file(entry or _DEFAULT_ENTRY)
    if models:
        files = _project_of(path, *for_models(), f"{MODELS}.patch")
    elif training:
        files = _training_project(path, training)
    elif project:
        files = _project(path, {origin.name: _recipe(origin)} | _steps_of(origin), load_file(origin)[0].name)
    else:
        if path.is_dir():
            raise click.UsageError(f"{path} is a folder. Name a file, such as {path / origin.name}, or add --project.")
        path = path if path.suffix.lower() in (".yaml", ".yml") else path.with_name(f"{path.name}.yaml")
        files = {path: _recipe(origin, _identifier(path.stem))}
        if steps := _steps_of(origin):
            if any(_identifier(path.stem) == recipe.name for recipe in _recipes_in(steps)) or path.name in steps:
                raise click.UsageError(f"The chain calls a recipe named {path.stem}, so give it another name.")
            files |= {path.with_name(name): text for name, text in steps.items()}
        else:
            recipes_from_text(files[path], str(path))  # the name may be one that no recipe can have

    if taken := [str(file) for file in files if file.exists() or file.is_symlink()]:
        raise click.UsageError(f"{', '.join(taken)} already exist{'s' * (len(taken) == 1)}. Nothing was written.")
    for file, text in files.items():
        write_atomically(file, text.encode())

    if as_json:
        click.echo(json.dumps({"files": [str(file.absolute()) for file in files]}, indent=2))
        return
    click.echo("\n".join(f"wrote {file}" for file in files))
    if project or training or models:
        click.echo(f"Next: cd {path} && {'' if shutil.which('nox') else 'pip install nox && '}nox -s build-kernels")
    else:
        click.echo(f"Next: edit it, then run `gemmforge verify {path}`")


def _catalogue_file(entry: str) -> Path:
    """By its stem, or by the name of a recipe that it makes."""
    files = {file.stem: file for file in find_recipe_files([RECIPES])}
    if entry not in files:
        files = {recipe.name: file for file in files.values() for recipe in load_file(file)} | files
    if entry not in files:
        raise click.BadParameter(f'The catalogue has no "{entry}". {suggest(entry, files)}', param_hint="--from")
    return files[entry]


def _identifier(stem: str) -> str:
    name = re.sub(r"[-. ]+", "_", stem)
    if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
        raise click.UsageError(f'"{stem}" cannot be a name in Python. Start with a letter; use letters, digits and _.')
    return name


def _recipe(origin: Path, name: str | None = None) -> str:
    """The entry's own text, with what each key means above it."""
    keys = RecipeKeys if load_recipes(origin) else ChainKeys
    meanings = {key: field.description for key, field in keys.model_fields.items()}
    lines = [f"# Started from gemmforge's {origin.name}. `gemmforge check` and `gemmforge explain` need no GPU.", ""]
    used = set()
    for line in origin.read_text(encoding="utf-8").splitlines():
        key = line.partition(":")[0]
        if line.startswith("# yaml-language-server"):  # its path holds only in the catalogue
            continue
        if key == "name" and name:
            line = "".join([f"name: {name}", *re.findall(r"_?\$(?:\w+?(?=_|\b)|\{\w+\})", line.partition("#")[0])])
        if key in meanings:
            used.add(key)
            lines.append(f"# {meanings[key]}")
        lines.append(line)
    if name and "name" not in used:
        lines[2:2] = [f"# {meanings['name']}", f"name: {name}"]
    for key, example in _FURTHER_KEYS.items():
        lines += [] if key in used or key not in meanings else ["", f"# {meanings[key]}", f"# {key}: {example}"]
    return "\n".join(lines) + "\n"


def _training_project(folder: Path, name: str) -> dict[Path, str]:
    known = {path.stem: path for path in (RECIPES / FOLDER).glob("*.py")}
    if name not in known:
        raise click.BadParameter(f'The catalogue has no "{name}". {suggest(name, known)}', param_hint="--training")
    pairing = read_pairing(known[name])
    sources = [load_one(_catalogue_file(each), each) for each in sorted(pairing.recipes)]
    return _project_of(folder, sources, [pairing], f"{FOLDER}.{name}")


def _project_of(folder: Path, sources: Sequence[Source], pairings: Sequence[Pairing], function: str) -> dict[Path, str]:
    files = _project(folder, _texts_of(with_steps(sources)), function)
    return files | {folder / "recipes" / FOLDER / each.path.name: each.source.decode() for each in pairings}


def _steps_of(origin: Path) -> dict[str, str]:
    """The files of the recipes that it calls, if it is a chain."""
    return _texts_of([recipe for each in load_file(origin) if isinstance(each, Chain) for recipe in each.recipes])


def _texts_of(sources: Sequence[Source]) -> dict[str, str]:
    names, origins = [each.name for each in sources], {Path(each.position("").file) for each in sources}
    return {origin.name: _narrowed(_recipe(origin), names) for origin in sorted(origins)}


def _recipes_in(texts: Mapping[str, str]) -> list[Recipe]:
    recipes = {file: text for file, text in texts.items() if load_recipes(RECIPES / file)}
    return [recipe for file, text in recipes.items() for recipe in recipes_from_text(text, file)]


def _narrowed(text: str, names: Collection[str]) -> str:
    """A `matrix` keeps only the values that make these recipes, since each of the others would cost a build."""
    matrix = yaml.safe_load(text).get("matrix", {})
    words = {word for name in names for word in name.split("_")}
    for key, values in matrix.items():
        kept = [value for value in values if str(value) in words] or values
        written, fewer = (", ".join(map(str, each)) for each in (values, kept))
        text = text.replace(f"  {key}: [{written}]", f"  {key}: [{fewer}]")
    return text


def _tuning_tables(recipes: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The catalogue's tables, cut down to these recipes, so that a copy is as fast as its original."""
    names = {recipe.name for recipe in _recipes_in(recipes)}
    for path in sorted((RECIPES / "tuning").glob("*.json")):
        table = json.loads(path.read_bytes())
        if entries := [entry for entry in table["entries"] if entry["recipe"] in names]:
            yield f"tuning/{path.name}", json.dumps(table | {"entries": entries}) + "\n"


def _project(folder: Path, recipes: Mapping[str, str], function: str) -> dict[Path, str]:
    """`recipes` gives each file's text by its name."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES / "project"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    values = {
        "name": _identifier(folder.resolve().name),
        "function": function,
        "requirement": _own_requirement(),
        "verbs": _THIN_SESSIONS,
    }
    files = {folder / "recipes" / name: text for name, text in (*recipes.items(), *_tuning_tables(recipes))}
    for name in ("noxfile.py", "requirements.txt", "README.md", ".gitignore"):
        files[folder / name] = environment.get_template(f"{name.lstrip('.')}.j2").render(values)
    return files


def _own_requirement() -> str:
    """Where this copy came from. Never the bare name: no package index has this project."""
    try:
        origin = json.loads(importlib.metadata.distribution("gemmforge-kernels").read_text("direct_url.json") or "{}")
    except importlib.metadata.PackageNotFoundError:
        origin = {}
    if vcs := origin.get("vcs_info"):
        return f"gemmforge-kernels @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    if "url" in origin or (PACKAGE.parent / "pyproject.toml").exists():
        return f"gemmforge-kernels @ {origin.get('url') or PACKAGE.parent.as_uri()}"
    return "# Add where gemmforge comes from, as in: gemmforge-kernels @ git+URL"
