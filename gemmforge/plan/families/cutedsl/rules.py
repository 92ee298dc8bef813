"""What both kernels have in common. They serve operands that the instruction takes as they are stored."""

from ....dtypes import F16
from ....errors import Unsupported
from ....recipe.model import Recipe
from ....targets import Target
from ...kernel_spec import enforce
from ...plan import Plan
from ..common.product import Abilities, Product, product_of


def plain_product(recipe: Recipe, target: Target, can: Abilities) -> Product:
    product = product_of(recipe, target, can)
    wanted = {"acc": (recipe.acc is F16, "sums in f16")}
    for side, operand in (("a", recipe.a), ("b", recipe.b)):
        wanted[f"{side}.scale"] = (operand.scale is not None, "block-scaled operands")
        wanted[f"{side}.transform"] = (operand.transform != "none", "pre-tiled operands")
    for key, (present, feature) in wanted.items():
        if present:
            raise refusal(recipe, target, key, feature)
    return product


def refusal(recipe: Recipe, target: Target, key: str, feature: str) -> Unsupported:
    problem = f"the cutedsl kernel for {target} does not serve {feature}"
    return Unsupported(recipe.position(key), problem, "Use the gluon backend.")


def check(plan: Plan, rules: dict[str, bool]) -> None:
    """Enforces `rules`, after those that both kernels share."""
    shared = {
        "sizes and counts must be positive": min(plan.tile_m, plan.tile_n, plan.tile_k, plan.subtile_n, plan.group_m)
        > 0
        and min(plan.buffers, plan.prefetch) >= 0,
        "it cannot swap operands, split K, or use clusters or two teams": not (plan.swap_ab or plan.split_k)
        and plan.cluster_m == plan.cluster_n == plan.consumers == 1,
        "it takes all the rows of a slice at once": plan.subtile_m == 0,
        "its tile is larger than 256 x 256": max(plan.tile_m, plan.tile_n) <= 256,
    }
    enforce(shared | rules)
