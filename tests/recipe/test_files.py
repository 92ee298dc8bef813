"""Files as people save and type them."""

import codecs
import re

import pytest
import yaml

from gemmforge.errors import Position, RecipeError
from gemmforge.paths import RECIPES
from gemmforge.recipe.load import load_recipe
from gemmforge.recipe.serial import fingerprint
from tests.support.recipe_text import MINIMAL, load

PLAIN = (RECIPES / "swiglu_fp8.yaml").read_text().replace("Gated", "Gâtéd")
VARIANTS = {
    "bom": PLAIN.encode("utf-8-sig"),
    "crlf": PLAIN.replace("\n", "\r\n").encode(),
    "cr": PLAIN.replace("\n", "\r").encode(),
    "notepad": codecs.BOM_UTF16_LE + PLAIN.replace("\n", "\r\n").encode("utf-16-le"),
    "big endian": codecs.BOM_UTF16_BE + PLAIN.encode("utf-16-be"),
    "no last newline": PLAIN.rstrip().encode(),
    "document marks": f"%YAML 1.2\n---\n{PLAIN}...\n---\n".encode(),
    "trailing tabs": PLAIN.replace("\n", "\t \t\n").encode(),
    "inner tabs": PLAIN.replace(": ", ":\t").replace("  #", "\t#").replace(" = ", "\t= ").encode(),
    "web page": PLAIN.replace(": ", ":\xa0").replace("  ", "\xa0\xa0").replace(" = ", "\xa0=\xa0").encode(),
    "quoted numbers": re.sub(r": (\d+)", r': "\1"', PLAIN).encode(),
    "leading zeros": re.sub(r" (\d\d+)", r" 0\1", PLAIN).encode(),
    "deeper indent": re.sub(r"(?m)^  ", "      ", PLAIN).encode(),
    "sorted keys": yaml.safe_dump(yaml.safe_load(PLAIN)).encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_as_the_plain_file(variant, tmp_path):
    path = tmp_path / "données été" / "kernel.yml"
    path.parent.mkdir()
    path.write_bytes(VARIANTS[variant])
    recipe, plain = load_recipe(path), load(PLAIN)
    assert fingerprint(recipe) == fingerprint(plain)
    assert (recipe.name, recipe.doc, recipe.shapes) == (plain.name, plain.doc, plain.shapes)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_positions_ignore_the_encoding(encoding, tmp_path):
    path = tmp_path / "kernel.yaml"
    path.write_bytes((MINIMAL + "epilogue: é = acc; out = oops").replace("\n", "\r\n").encode(encoding))
    with pytest.raises(RecipeError) as caught:
        load_recipe(path)
    assert caught.value.position == Position(str(path), 4, 26)


def test_another_encoding_is_named(tmp_path):
    path = tmp_path / "kernel.yaml"
    path.write_bytes((MINIMAL + "doc: café au lait").encode("cp1252"))
    with pytest.raises(RecipeError, match=r":4:9: this is not UTF-8 text\n  Save the file as UTF-8"):
        load_recipe(path)


@pytest.mark.parametrize(
    ("stem", "name"), [("my-gemm (2)", "my_gemm_2"), ("cafe\u0301", "caf\u00e9"), ("v1.5", "v1_5")]
)
def test_the_stem_becomes_an_identifier(stem, name, tmp_path):
    (path := tmp_path / f"{stem}.yaml").write_text(MINIMAL)
    assert load_recipe(path).name == name


def test_a_stem_that_cannot(tmp_path):
    (path := tmp_path / "2x.yaml").write_text(MINIMAL)
    with pytest.raises(RecipeError, match="Add a `name`"):
        load_recipe(path)


@pytest.mark.parametrize("name", ["no", "on", "null", "true"])
def test_a_name_is_text(name):
    assert load(f"{MINIMAL}name: {name}").name == name


def test_a_doc_is_text():
    doc = '""" {{ x }} {% y %} <script>\n$t\t\\n # 1e-6'
    assert load(MINIMAL + "doc: |\n  " + doc.replace("\n", "\n  ")).doc == doc


def test_the_shared_yaml_loader_is_left_alone():
    load(MINIMAL)
    assert yaml.safe_load("[064, no]") == [52, False]
