"""The errors that a user can cause. Each message names the cause and what to change."""


class DiffPCError(Exception):
    """A mistake in what the user supplied. The command line prints it with no traceback."""


class DataError(DiffPCError, ValueError):
    """Samples, labels or weights that cannot be read or do not suit the network."""


class CompileError(DiffPCError, ValueError):
    """A network, pipeline or target that cannot be compiled."""


class RunError(DiffPCError, ArithmeticError):
    """A run that could not give a right answer: an overflow, a divergence, a short priming."""


class Diverged(RunError):
    """Relaxation raised the energy, which it should lower."""


class Overflow(RunError):
    """A value did not fit its register."""

    def __init__(self, layer: str, register: str) -> None:
        super().__init__(
            f"{register} of layer '{layer}' overflowed its format. Raise quantize.state or, if "
            "the values should not be this large, scale the data down or lower learn.lr or gamma"
        )
        self.layer, self.register = layer, register


class TuneError(DiffPCError):
    """A search that makes no sense, a study that cannot be resumed, or workers out of reach."""


class TrainingWarning(UserWarning):
    """A run that finished, but left a bad model."""
