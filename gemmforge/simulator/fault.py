"""What the simulator raises."""


class SimulationError(RuntimeError):
    """The kernel did something that on a GPU would be a fault, a hang or a race."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.places: list[str] = []  # lines of the kernel's source, outermost first

    def __str__(self) -> str:
        return "\n  ".join([self.problem, *self.places])
