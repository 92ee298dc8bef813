"""A released wheel's manifest and launch files open whole in today's runtime, and today's have all their keys."""

import json

from gemmforge.runtime.codec import encode
from gemmforge.runtime.manifest import function_of, read_manifest
from tests.released.describe import assert_kept, assert_values_kept
from tests.released.wheels import describe_manifest_keys, fake_wheel


def stored_manifest(release):
    return json.loads((release / "wheel" / "manifest.json").read_text())


def as_json(binary):
    described = {key: getattr(binary, key) for key in ("target", "backend", "evidence", "untried")}
    return described | {"plan": binary.label, "tuned": encode(binary.tuned), "launch": encode(binary.launch)}


def test_the_runtime_reads_every_value(release):
    folder, stored = release / "wheel", stored_manifest(release)
    manifest = read_manifest(folder)
    assert_values_kept("manifest", stored, manifest)
    for entry, recipe in zip(manifest["recipes"], stored["recipes"], strict=True):
        function = function_of(folder, entry)
        kernels = [
            {key: kernel[key] for key in ("target", "backend", "evidence", "untried", "plan", "tuned")}
            | {"launch": json.loads((folder / kernel["launch"]).read_text())}
            for kernel in recipe["kernels"]
        ]
        assert_values_kept(f"{recipe['name']}.signature", recipe["signature"], encode(function.signature))
        assert_values_kept(f"{recipe['name']}.kernels", kernels, list(map(as_json, function.binaries)))


def test_todays_wheel_has_every_released_key(release, tmp_path):
    recipes = [release / "recipes" / f"{recipe['name']}.yaml" for recipe in stored_manifest(release)["recipes"]]
    package = fake_wheel(tmp_path, *recipes, "--target", "sm_90a")
    assert_kept(describe_manifest_keys(release / "wheel"), describe_manifest_keys(package))
