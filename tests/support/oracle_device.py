"""A device whose kernels are the float64 reference, so that tests of all around a kernel need no compiler."""

from gemmforge.oracle import reference_function
from gemmforge.recipe.signature import signature_of
from gemmforge.runtime.binary import Binary
from gemmforge.runtime.function import Function
from gemmforge.runtime.launch import Launch, View
from gemmforge.runtime.shapes import PACKED_SHAPE


def whole_views(recipe):
    """A launch that views every tensor whole."""
    signature = signature_of(recipe)
    views = [View(spec.name, spec.name, False, 16) for spec in signature.arguments if not spec.is_number]
    views += [View(f"{spec.name}.", spec.name, True, 16, transposed=spec.column_major) for spec in signature.outputs]
    return Launch(tuple(views), (), (16, 16, 16))


class OracleDevice:
    model, target, driver, sms = "An oracle", "sm_90a", "no driver", 4

    def __init__(self, recipe):
        self.signature, self.reference, self.launched = signature_of(recipe), reference_function(recipe), []

    def refusal(self, binary):
        return ""

    def resident(self, binary, cluster):
        return 4

    def launch(self, call):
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
