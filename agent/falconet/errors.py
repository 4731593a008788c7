"""Every fault that falconet expects, named by its cause.

The text of each is one message for the operator, free of passwords. Any other exception is a bug
and gets a traceback.
"""


class FalconetError(Exception):
    """Something that the operator can mend."""


class ConfigError(FalconetError):
    """The config file or the command line is wrong."""


class CameraError(FalconetError):
    """A camera or file cannot be opened or read."""


class CameraLoginError(CameraError):
    """The camera refused the user name or password."""


class ModelError(FalconetError):
    """A model cannot be fetched, converted or loaded, or does not fit its family."""


class DownloadError(ModelError):
    """A model's server is out of reach, which may pass."""


class DeviceError(FalconetError):
    """A device is absent, or no installed backend can drive it."""


class WorkerError(FalconetError):
    """A worker process crashed, hung or could not be started."""


class InferenceError(FalconetError):
    """The backend refused one request; its worker lives on."""


class BrokerError(FalconetError):
    """The MQTT broker cannot be started or reached."""
