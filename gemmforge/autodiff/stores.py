"""What a step's backward kernel reads and stores."""

from ..dtypes import Dtype
from ..epilogue import ir
from ..recipe.model import Output
from .kernel import Leaf
from .reverse import Reverse
from .tape import Stored, Tape


class Stores:
    def __init__(self, reverse: Reverse, tape: Tape) -> None:
        self._reverse, self._tape = reverse, tape
        self.leaves: dict[ir.Node, Leaf] = {}
        self.stores: dict[str, tuple[ir.Node, Output]] = {}  # by the value that each becomes
        self._tensors: dict[tuple[ir.Node, Dtype], str] = {}

    def leaf(self, name: str, dtype: Dtype, shape: ir.Shape, value: str, **keys: object) -> Leaf:
        stacked = self._reverse.recipe.stacks_outputs
        return Leaf(ir.Input(name, dtype, shape, per_expert=stacked, **keys), value)  # type: ignore[arg-type]

    def read(self, name: str, dtype: Dtype, shape: ir.Shape, term: Stored | None) -> ir.Node:
        """With no term, it stands for a product, and gets a value only if that has to be stored after all."""
        leaf = self.leaf(
            name, dtype, shape, term.value if term else "", default=0.0 if term and term.optional else None
        )
        node = self._reverse.build.read(ir.Input(f"{name} {len(self.leaves)}", dtype, shape))
        self.leaves[node] = leaf
        if term:
            self._tensors[node, dtype] = term.value
        return node

    def has_tensor(self, node: ir.Node, dtype: Dtype) -> bool:
        return (node, dtype) in self._tensors

    def store(self, name: str, node: ir.Node, dtype: Dtype) -> str:
        """The value that holds the node, which may be one that the kernel reads."""
        if not self.has_tensor(node, dtype):
            self._tensors[node, dtype] = value = self._tape.name(name)
            self.stores[value] = node, Output(name, dtype)
        return self._tensors[node, dtype]
