from gemmforge.simulator import simulated_function
from gemmforge.verify import check_function


def assert_simulates(recipe, plan):
    function = simulated_function(recipe, plan)
    verdict = check_function(recipe, function, function.binaries[0].launch, "cpu", "tiny", plan.stages)
    assert verdict.ok, f"{plan.label}: {verdict}\n{recipe.text}"
