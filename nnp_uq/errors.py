"""The errors that a user can cause and mend. The command line prints them without a traceback."""


class NNPError(Exception):
    """Base of every error whose message is written for the user."""


class InputError(NNPError, ValueError):
    """A file, structure or setting cannot be used."""


class ReferenceFailed(NNPError, RuntimeError):
    """The reference gave no result that can be trusted."""


class RegionFailed(NNPError, RuntimeError):
    """Regions of the allowed size cannot teach the model the uncertain atoms of the box."""


class BlowUp(NNPError, RuntimeError):
    """The dynamics became unphysical."""


class CompileError(NNPError, RuntimeError):
    """The compiled back end could not be built."""


class TrainingError(NNPError, RuntimeError):
    """Training diverged."""
