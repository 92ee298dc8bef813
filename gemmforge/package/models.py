"""Which wheels get a `models` module, and what of the catalogue it calls."""

from collections.abc import Sequence

from ..autodiff.sources import Source
from ..models.architectures import FINAL_NORM, PRE_ATTENTION, is_for_models
from ..paths import RECIPES
from ..recipe.chain import Chain
from ..recipe.load import find_recipe_files, load_file
from .training import FOLDER, Pairing, read_pairing

MODELS = "models"


def has_models(sources: Sequence[Source]) -> bool:
    """Whether some model's layers could be served. A recipe that has the module's name keeps it."""
    chains = [each.name for each in sources if isinstance(each, Chain)]
    serves = FINAL_NORM in chains and any(name.startswith(PRE_ATTENTION) for name in chains)
    return serves and all(each.name != MODELS for each in sources)


def for_models() -> tuple[list[Source], list[Pairing]]:
    paths = sorted((RECIPES / FOLDER).glob("*.py"))
    pairings = [read_pairing(path) for path in paths if is_for_models(f"{FOLDER}.{path.stem}")]
    imported = {name for pairing in pairings for name in pairing.recipes}
    sources = (source for file in find_recipe_files([RECIPES]) for source in load_file(file))
    return [each for each in sources if is_for_models(each.name) or each.name in imported], pairings
