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
        emit_json({"recipes": recipes, "notes": notes})
        return
    for name, pairs in served.items():
        if pairs:
            click.echo(f"{name}: ok for {', '.join(dict.fromkeys(target for target, _ in pairs))}")
    click.echo(f"{counted(len(served), 'recipe')} checked")
