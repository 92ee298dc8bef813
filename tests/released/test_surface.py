"""A program written against a release keeps working: each line that was recorded of it is still true."""

from gemmforge.paths import RECIPES
from tests.released import surface, verbs, wheels
from tests.released.describe import assert_kept


def recorded(release, section):
    return (release / "surface" / f"{section}.txt").read_text().splitlines()


def test_python_functions_and_recipe_error(release, tmp_path):
    assert_kept(recorded(release, "python"), surface.describe_python(tmp_path))


def test_flags(release):
    assert_kept(recorded(release, "flags"), surface.describe_flags())


def test_nox_sessions(release, tmp_path):
    assert_kept(recorded(release, "nox"), surface.describe_nox(tmp_path))


def test_json_keys(release, tmp_path):
    assert_kept(recorded(release, "json"), verbs.describe_json(tmp_path))


def test_the_wheel_of_todays_catalogue(release, tmp_path):
    assert_kept(recorded(release, "wheel"), wheels.describe_wheel(tmp_path, RECIPES))


def test_a_wheel_of_the_released_recipes_and_training_functions(release, tmp_path):
    assert_kept(recorded(release, "wheel"), wheels.describe_wheel(tmp_path, release / "recipes"))


def test_released_recipes_keep_their_fingerprints_and_signatures(release):
    assert_kept(recorded(release, "recipes"), surface.describe_recipes(release))
