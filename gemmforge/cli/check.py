import click

from ..build.select import notes_of, require_any, select_one, servable
from ..errors import RecipeError
from .shared import Request, counted, emit_json, print_notes, refuse, with_request


@click.command()
@with_request
def check(request: Request) -> None:
    """Validate recipes, and that each can be planned for its targets. Compiles and writes nothing."""
    selections, errors = [], []
    for recipe in request.recipes:
        # With no --target, check every target that the recipe names, and not only the default one.
        named = all(wanted.target_named for wanted in recipe.wanted)
        try:
            selections.append(
                select_one(recipe, request.targets or (["all"] if named else []), request.backends, servable)
            )
        except RecipeError as error:
            errors.append(error)
    if errors:
        refuse(errors)
    require_any(selections)

    notes = notes_of(selections)
    print_notes(notes)
    served = {each.recipe.name: [(target.name, backend) for target, backend in each.served] for each in selections}
    if request.json:
        recipes = [
            {"recipe": name, "served": [{"target": target, "backend": backend} for target, backend in pairs]}
            for name, pairs in served.items()
        ]
        emit_json({"recipes": recipes, "chains": [chain.name for chain in request.chains], "notes": notes})
        return
    written = [recipe.name for recipe in request.recipes if not recipe.derived_from]
    for name in (name for name in written if served[name]):
        click.echo(f"{name}: ok for {', '.join(dict.fromkeys(target for target, _ in served[name]))}")
    for chain in request.chains:
        click.echo(f"{chain.name}: ok, {counted(len(chain.steps), 'step')}")
    others = {"chain": len(request.chains), "derived recipe": len(served) - len(written)}
    counts = [counted(len(written), "recipe"), *(counted(count, noun) for noun, count in others.items() if count)]
    click.echo(f"{', '.join(counts)} checked")
