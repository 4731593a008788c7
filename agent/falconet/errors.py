"""Every error that falconet expects, named by its cause.

The text of each is one message for the operator, without passwords. Any other exception is a bug
and gets a traceback.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from falconet import compat

if not TYPE_CHECKING:
    __getattr__ = compat.old_names(__name__)


class FalconetError(Exception):
    """Something that the operator can fix."""

    retry_after: float | None = None
    """Seconds to wait before a retry, if an earlier retry is useless or harmful."""


class ConfigError(FalconetError):
    """The config file or the command line is wrong."""


class CameraError(FalconetError):
    """A camera or file cannot be opened or read."""


class CameraUnreachableError(CameraError):
    """Nothing answers at the camera's host and port."""


class CameraLoginError(CameraError):
    """The camera refused the user name or password."""

    retry_after = 60.0  # cameras lock an account after a few quick tries


class ModelError(FalconetError):
    """A model cannot be fetched, converted or loaded, or does not fit its family."""


class UnusableModelError(ModelError):
    """The model's file exists, but it is the wrong file or cannot be used as configured."""

    retry_after = 60.0


class UnusableDownloadError(UnusableModelError):
    """An unusable model that every retry would download again in full."""

    retry_after = 6 * 3600.0


class DeviceError(FalconetError):
    """A device is absent, or no installed backend can drive it."""


class WorkerError(FalconetError):
    """A worker process crashed, hung or could not be started."""


class BystanderError(WorkerError):
    """A shared worker died while it ran another model, so this model is not the cause."""


class FaultyDeviceError(WorkerError):
    """A backend says that its device needs an operator."""

    retry_after = 60.0


class InferenceError(FalconetError):
    """The backend refused one request; its worker keeps running."""


class InvalidInputError(InferenceError):
    """A picture or text is unreadable, too large, or not what the model takes."""


class OutputsError(InferenceError):
    """A model's outputs break the rules of its family, so they must not become a result."""

    def __init__(self, message: str, not_finite: bool = False) -> None:
        super().__init__(message)
        self.not_finite = not_finite


class FlatPictureError(InvalidInputError, OutputsError):
    """A model gave NaN for a picture of one colour. A correct model may do that too."""


class PrivacyError(FalconetError):
    """A picture is withheld, because what must be hidden in it is not known."""


class PipelineError(FalconetError):
    """A pipeline process crashed, hung or could not be started."""


class BrokerError(FalconetError):
    """The MQTT broker cannot be started or reached."""


class BrokerLoginError(BrokerError):
    """The broker refused the user name, password or certificate."""

    retry_after = 60.0


class ListenError(FalconetError):
    """The web page's address does not belong to this machine, or not yet."""


class RolloutError(FalconetError):
    """An agent refused a fleet's config change, or is unhealthy after it."""


class StorageError(FalconetError):
    """The state folder cannot be written."""


class OutputError(FalconetError):
    """The `--jsonl` file or an output does not accept messages."""


def causes(error: BaseException) -> Iterator[BaseException]:
    """The single errors inside a task group's nested exception groups."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from causes(inner)
    else:
        yield error
