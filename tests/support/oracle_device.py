"""A device whose kernels are the float64 reference, so that tests of all around a kernel need no compiler."""

import importlib
import zipfile

import pytest

from gemmforge.autodiff.sources import recipes_for
from gemmforge.build.files import sha256
from gemmforge.build.results import Results
from gemmforge.build.store import Built
from gemmforge.epilogue.totals import totals_of_tiles
from gemmforge.oracle import reference_function
from gemmforge.package.wheel import write_wheel
from gemmforge.plan.plan import Plan
from gemmforge.recipe.chain import Chain
from gemmforge.recipe.signature import signature_of
from gemmforge.runtime.binary import Binary
from gemmforge.runtime.function import Function
from gemmforge.runtime.launch import Launch, Phase, View
from gemmforge.runtime.shapes import PACKED_SHAPE, Dim
from gemmforge.targets import DEFAULT_TARGET


def whole_views(recipe):
    """A launch that views every tensor whole. As in real kernels, only wide rows must be aligned."""
    signature = signature_of(recipe)

    def align(spec):
        last = spec.dims[-1] if spec.dims else None
        is_narrow = last and (last.over > 8 or (len(spec.dims) == 1 and last.axis in ("m", "scattered", "e")))
        return spec.dtype.itemsize if is_narrow else 16

    views = [View(spec.name, spec.name, False, align(spec)) for spec in signature.arguments if not spec.is_number]
    views += [
        View(f"{spec.name}.", spec.name, True, align(spec), transposed=spec.column_major) for spec in signature.outputs
    ]
    phases = (Phase((Dim(),)),) * bool(totals_of_tiles(recipe.program.results))
    return Launch(tuple(views), (), (16, 16, 16), phases=phases)


class OracleDevice:
    model, target, driver, sms = "An oracle", "sm_90a", "no driver", 4

    def __init__(self, recipe):
        self.signature, self.reference, self.launched = signature_of(recipe), reference_function(recipe), []

    def refusal(self, binary):
        return ""

    def resident(self, binary, cluster):
        return 4

    def launch(self, call):
        if call.geometry.phase and 0 not in (call.work.m, call.work.n, call.work.e):
            return  # the product's launch has made the totals too
        self.launched.append(call.binary)
        given = {**call.views, **call.numbers, **dict.fromkeys(call.absent)}
        for spec in self.signature.operands:
            if spec.transform == "packed":
                given[spec.name] = given[spec.name].unflatten(-1, (-1, *PACKED_SHAPE))
        outs = [given.pop(f"{spec.name}.") for spec in self.signature.outputs]
        outs = [out.mT if spec.column_major else out for spec, out in zip(self.signature.outputs, outs, strict=True)]
        self.reference(**given, out=tuple(outs))


def oracle_function(recipe):
    device = OracleDevice(recipe)
    return Function(signature_of(recipe), [Binary(whole_views(recipe), "sm_90a", "gluon")], lambda where: device)


def made_up(recipe, target, tile_n, out):
    """A build whose binary an oracle device can launch."""
    plan = Plan(target, "gluon", 128, tile_n, 64, 2, 4)
    image = f"{recipe.name} {target} {tile_n} {recipe.epilogue}".encode()
    folder = out / sha256(image)
    folder.mkdir(parents=True, exist_ok=True)
    source, binary = folder / "kernel.py", folder / ("kernel.cubin" if target.vendor == "nvidia" else "kernel.hsaco")
    source.write_text(f"# {plan.label}\n")
    binary.write_bytes(image)
    return Built(recipe, plan, whole_views(recipe), source, binary, sha256(image), False, {}, Results(folder, ""))


def wheel_on_oracles(name, sources, folder):
    """The imported wheel of these recipes and chains."""
    recipes, chains = recipes_for(sources), [each for each in sources if isinstance(each, Chain)]
    kernels = [made_up(recipe, DEFAULT_TARGET, 128, folder) for recipe in recipes]
    zipfile.ZipFile(write_wheel(name, "1.0", kernels, folder, chains=chains)).extractall(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        module = importlib.import_module(name)
    for recipe in recipes:
        module._functions[recipe.name]._open_device = lambda where, recipe=recipe: OracleDevice(recipe)
    return module
