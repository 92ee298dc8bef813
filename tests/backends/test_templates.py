"""Templates only print, and what they print is under review."""

import pytest
from jinja2 import Environment, nodes

from gemmforge.backends.render import formatted
from gemmforge.paths import TEMPLATES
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
