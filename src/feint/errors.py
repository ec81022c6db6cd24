"""The exceptions that feint raises on purpose."""


class FeintError(Exception):
    """A failure with a one-line explanation for the user."""

    exit_status = 2


class InputError(FeintError):
    """An option, file, image or model cannot be used as given."""


class ModelError(FeintError):
    """The model stopped answering, or working. The run can be resumed."""

    exit_status = 3


class Stop(BaseException):
    """Ends an attack. Not an `Exception`, so that an attack's own handlers let it pass."""

    reason: str


class BudgetSpent(Stop):
    reason = "budget"


class OutOfTime(Stop):
    reason = "time"
