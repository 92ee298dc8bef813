"""Splits and joins `within` runs of columns, which keep every element in the thread that holds it.

So the members of such a split lie in other threads than those of an interleaved one, though they are as wide.
"""

from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from ...epilogue import ir


class RunMismatchError(Exception):
    """No layout suits all the uses of a value."""


class Runs(NamedTuple):
    """How a value's layout came from a plain one: `members` runs of `length` columns were split, or joined."""

    length: int = 1
    members: int = 1
    joined: bool = False

    def scaled(self, factor: Fraction | int) -> "Runs":
        """Of a value with one column for every `factor` of these."""
        if self == PLAIN:
            return self
        length = Fraction(self.length) / factor
        if length.denominator == 1 and (length > 1 or self.joined):
            return self._replace(length=int(length))
        left = length * self.members if self.joined else length
        if left.numerator == 1:  # each column now covers whole runs
            return PLAIN
        if left.denominator == length.numerator == 1:
            return Runs(1, int(left), True)
        raise RunMismatchError

    def after(self, group: ir.Group, joins: bool) -> "Runs":
        """A split or a join by that group, which may undo the one before."""
        if self == PLAIN:
            return Runs(group.run, group.size, joins)
        if self == Runs(group.run, group.size, not joins):
            return PLAIN
        raise RunMismatchError

    @property
    def period(self) -> int:
        """A subtile holds a multiple of this many of the value's columns."""
        return self.length * (self.members if self.joined else 1)


PLAIN = Runs()


def runs_from_accumulator(nodes: Iterable[ir.Node]) -> dict[ir.Node, Runs]:
    """For the values whose layout follows from the accumulator's. The others can be made in any layout.

    The error's argument is the node's position.
    """
    found: dict[ir.Node, Runs] = {}
    for node in nodes:
        runs = PLAIN if isinstance(node, ir.Acc) else next((found[arg] for arg in node.args if arg in found), None)
        try:
            if runs and (runs := _through(node, runs)):
                found[node] = runs
        except RunMismatchError:
            raise RunMismatchError(node.position) from None
    return found


def _through(node: ir.Node, runs: Runs) -> Runs | None:
    match node:
        case ir.Split() | ir.Join() if node.group.run > 1:
            return runs.after(node.group, isinstance(node, ir.Join))
        case ir.Split() | ir.Reduce() if node.group.axis == "n" and not node.group.chunked:
            return runs.scaled(node.group.size)
        case ir.Join() if not node.group.chunked:
            return runs.scaled(Fraction(1, node.group.size))
        case ir.Broadcast(axis="n") if node.times > 1:
            # Every thread of a group holds its result, so this takes the layout of whatever it meets.
            return None if runs == PLAIN or runs.length == 1 else runs.scaled(Fraction(1, node.times))
    return runs
