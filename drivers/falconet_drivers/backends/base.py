"""What every backend offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Mapping

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..options import Reader
    from ..protocol import Message


class Backend(ABC):
    """One model, loaded on one device.

    The agent reads the class attributes, so a module imports its SDK only inside `__init__`.
    """

    sdk: ClassVar[str]
    """The module whose presence means that the backend is installed."""
    options: ClassVar[Mapping[str, Reader]]

    version: str
    inputs: list[Message]

    @abstractmethod
    def __init__(self, path: str, device: str, options: Mapping[str, Any]) -> None:
        """Load the model on exactly this device, or raise."""

    @abstractmethod
    def infer(self, inputs: Mapping[str, NDArray[Any]]) -> Mapping[str, NDArray[Any]]:
        """The outputs in the model's own order. They need last only until the next call."""
