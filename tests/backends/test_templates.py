"""Templates only print, and what they print is under review."""

import ast
from collections import Counter

import pytest
from jinja2 import Environment, nodes

from gemmforge.backends.render import formatted
from gemmforge.paths import TEMPLATES
from gemmforge.plan.candidates import fallback_chains
from gemmforge.targets import TARGETS
from tests.support.cutedsl_families import FAULTS, FAULTY_CASE, recipe_named, with_tcgen05_in_software
from tests.support.renderings import FOLDER, renderings

KERNEL_TEMPLATES = sorted(path for name in ("cutedsl", "gluon", "shared") for path in (TEMPLATES / name).rglob("*.j2"))


def conditionals(text):
    """Each `if` and `elif`, inline or not, and each loop that has a filter."""
    tree = Environment().parse(text)
    return len(list(tree.find_all((nodes.If, nodes.CondExpr)))) + sum(bool(n.test) for n in tree.find_all(nodes.For))


def test_conditionals_are_counted():
    assert conditionals("{% if a %}{{ 1 if b }}{% elif c %}{% for x in y if x %}{% endfor %}{% endif %}") == 4


@pytest.mark.parametrize("path", KERNEL_TEMPLATES, ids=lambda path: str(path.relative_to(TEMPLATES)))
def test_a_template_with_more_than_ten_conditionals_is_two_templates(path):
    assert conditionals(path.read_text()) <= 10


def test_the_checked_in_renderings_are_current():
    """They are formatted again, so that another version of the formatter alone does not make them stale."""
    current = renderings()
    assert set(FOLDER.glob("*.py")) == set(current)
    for path, text in current.items():
        assert formatted(path.read_text(encoding="utf-8")) == text, "run `python -m tests.support.renderings`"


@pytest.mark.parametrize("fault", FAULTS)
def test_the_software_tcgen05_fits_the_rendered_kernel(fault):
    """Only a GPU runs it. It must replace `ptx` alone, and each planted fault must find its place."""
    target, name, chain = FAULTY_CASE
    recipe = recipe_named(name)
    plan = fallback_chains(recipe, TARGETS[target], "cutedsl")[chain][0]
    module = ast.parse(with_tcgen05_in_software(recipe, plan, fault).text)
    defined = Counter(node.name for node in module.body if isinstance(node, ast.FunctionDef | ast.ClassDef))
    assert [name for name, count in defined.items() if count > 1] == ["ptx"]
