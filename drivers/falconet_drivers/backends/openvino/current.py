"""The API of 2022 and later."""

from __future__ import annotations

import itertools
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping, NamedTuple

from .. import tflite
from ..base import LoadRequest
from ..wire import mapped
from . import blobs
from .ports import InputPort, fixed_shape
from .runtime import CompiledModel, OpenVinoApi
from .settings import PRECISION
from .shuffles import without_shuffles

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FRONT_ENDS = {"graphdef": "tf", "savedmodel": "tf"}  # the others are named as the formats are
MAX_COPIED_BYTES = 16 << 20  # of weights, in all copies of a model


class CurrentApi(OpenVinoApi):
    def __init__(self, api: Any) -> None:
        super().__init__(api.get_version())
        self._api, self._core = api, api.Core()

    def ask(self, handle: str, key: str) -> Any:
        return self._core.get_property(handle, key)

    def load(self, request: LoadRequest, handle: str, settings: Mapping[str, Any]) -> CompiledModel:
        model = self._read(request)
        if handle == "CPU":
            _check_activations(model)
            if self.year >= 2025:  # earlier releases have not been compared
                model = without_shuffles(model)
        if handle.startswith(("MYRIAD", "NPU")) and model.is_dynamic():
            shapes = {
                port: fixed_shape(_own_name(port), _shape(port), request) for port in model.inputs
            }
            model.reshape({port: self._api.PartialShape(shape) for port, shape in shapes.items()})
        count, settings = self._copies(model, handle, settings)
        copies = [
            self._compile(model, handle, {**settings}, request.cache_dir) for _ in range(count)
        ]
        compiled = copies[0]
        _check_placement(compiled, handle)
        if "precision" in request.options and PRECISION in settings:
            # It is only a hint, which a device that lacks the type silently ignores.
            used = compiled.get_property(PRECISION)
            if getattr(used, "get_type_name", used.__str__)() != settings[PRECISION]:
                raise ValueError(
                    f"{request.device} cannot compute in {request.options['precision']}"
                )
        return _CurrentModel(model, copies, self._api.Tensor if self.year >= 2024 else None)

    def _copies(
        self, model: Any, handle: str, settings: Mapping[str, Any]
    ) -> tuple[int, Mapping[str, Any]]:
        """How many times to compile the model, and with which settings.

        With one stream of one thread, the CPU plugin computes on the caller's thread. With more, it
        wakes a thread of its own, which adds 0.1 ms. So a small model gets a copy for each stream.
        """
        streams = int(settings.get("NUM_STREAMS", 1))
        is_serial = handle == "CPU" and settings.get("INFERENCE_NUM_THREADS") == str(streams)
        if streams == 1 or not is_serial or self.year < 2025:
            return 1, settings
        weights = (op.get_byte_size() for op in model.get_ops() if op.get_type_name() == "Constant")
        if streams * sum(weights) > MAX_COPIED_BYTES:
            return 1, settings
        return streams, {**settings, "NUM_STREAMS": "1", "INFERENCE_NUM_THREADS": "1"}

    def _read(self, request: LoadRequest) -> Any:
        _check_front_end(_model_file(request), request.format)
        if request.format == "tflite":
            return self._read_tflite(request)
        try:
            return self._core.read_model(_model_file(request))
        except RuntimeError as error:
            if request.format == "ir" and "in bin file" in str(error):
                weights = Path(request.path).with_suffix(".bin").name
                raise ValueError(f"its weights, {weights}, are missing or cut short") from None
            raise

    def _read_tflite(self, request: LoadRequest) -> Any:
        file = tflite.TfliteFile(mapped(Path(request.path)))
        if need := tflite.unmet_need(file):
            raise ValueError(need)
        try:
            return self._core.read_model(request.path)
        except Exception as error:  # the front ends have error classes of their own
            custom = ", ".join(filter(None, file.custom_operators))
            cause = f"it uses {custom}" if custom else str(error).strip().splitlines()[-1][-120:]
            raise ValueError(f"OpenVINO reads fewer .tflite files than litert: {cause}") from None

    def _compile(self, model: Any, handle: str, settings: dict[str, Any], cache: str | None) -> Any:
        if handle.startswith("MYRIAD"):
            return blobs.cached(
                cache,
                build=lambda: self._core.compile_model(model, handle, settings),
                restore=lambda path: self._core.import_model(path.read_bytes(), handle),
                export=lambda compiled, path: path.write_bytes(compiled.export_model()),
            )
        if handle == "CPU" and self.year <= 2022:
            cache = None  # it fails with "map::at" on some of the blobs that it wrote
        self._core.set_property({"CACHE_DIR": cache or ""})
        try:
            return self._core.compile_model(model, handle, settings)
        finally:
            self._core.set_property({"CACHE_DIR": ""})


class _CurrentModel(CompiledModel):
    def __init__(self, model: Any, copies: list[Any], shared_tensor: Any) -> None:
        """`shared_tensor` is the class Tensor, if this release can use arrays without a copy."""
        self._copies = itertools.cycle(
            [(compiled, _Ports.of(model, compiled)) for compiled in copies]
        )
        self._shared_tensor = shared_tensor
        self._sharing = {"share_inputs": True, "share_outputs": True} if shared_tensor else {}
        self._mine = threading.local()
        self.inputs = [
            InputPort(_own_name(port), port.element_type.to_dtype().name, _shape(port))
            for port in model.inputs
        ]
        self._takes_floats = all(port.dtype == "float32" for port in self.inputs)

    def infer(self, inputs: Mapping[str, NDArray[Any]]) -> Mapping[str, NDArray[Any]]:
        mine = self._mine
        if not hasattr(mine, "request"):
            compiled, mine.ports = next(self._copies)
            mine.request = compiled.create_infer_request()
        request, ports = mine.request, mine.ports
        placed = {place: inputs[name] for name, place in ports.inputs.items()}
        if self._shared_tensor and self._takes_floats and all(map(_is_shareable, placed.values())):
            # `infer` would do the same, after checks that take 0.1 ms with cold caches.
            for place, array in placed.items():
                request.set_input_tensor(place, self._shared_tensor(array, shared_memory=True))
            mine.arrays = placed  # the request points into them
            found = request.infer(None, **self._sharing)
        else:
            found = request.infer(placed, **self._sharing)
        by_port = dict(found.items())
        return {name: by_port[port] for name, port in ports.outputs.items()}


class _Ports(NamedTuple):
    """Of a compiled model, by their names in the model's file."""

    inputs: dict[str, int]
    outputs: dict[str, Any]

    @classmethod
    def of(cls, model: Any, compiled: Any) -> _Ports:
        outputs = compiled.outputs
        places = _places(model.outputs, outputs)
        by_name = {name: outputs[place] for name, place in places.items()}
        return cls(_places(model.inputs, compiled.inputs), by_name)


def _is_shareable(array: NDArray[Any]) -> bool:
    return bool(array.dtype == "float32" and array.flags.carray and array.ndim)


def _model_file(request: LoadRequest) -> str:
    if request.format != "paddle":
        return request.path
    path = Path(request.path)
    programs = sorted(path.glob("*.pdmodel")) if path.is_dir() else [path]
    if [program.suffix for program in programs] != [".pdmodel"]:
        raise ValueError(
            f"OpenVINO reads one .pdmodel file, which {path} is not; "
            "for Paddle 3's .json programs use `backend: paddle`"
        )
    return str(programs[0])


def _check_front_end(path: str, model_format: str) -> None:
    """OpenVINO picks its reader by the content, and may see a program where the guards saw none."""
    from openvino.frontend import FrontEndManager

    manager = FrontEndManager()  # which must outlive its front ends
    try:
        name = manager.load_by_model(path).get_name()
    except Exception:  # none takes the file, which reading it will explain
        return
    if name != _FRONT_ENDS.get(model_format, model_format):
        raise ValueError(f"OpenVINO would read the file as {name}, not as {model_format}")


def _check_activations(model: Any) -> None:
    """2026.5 rewrites such a graph for the CPU, and then gives wrong outputs with no error."""
    for node in model.get_ops():
        if node.get_type_name() == "FakeQuantize" and node.get_attributes()["levels"] > 256:
            raise ValueError(
                "its activations are quantised to 16 bits, which OpenVINO can compute wrongly on a "
                "CPU; use the ONNX file with `backend: onnxruntime`"
            )


def _check_placement(compiled: Any, handle: str) -> None:
    try:
        used = compiled.get_property("EXECUTION_DEVICES")
    except RuntimeError:  # 2022 has it only for AUTO
        return
    for name in [used] if isinstance(used, str) else used:
        if name not in (handle, handle.partition(".")[0]) and not name.startswith(f"{handle}."):
            raise RuntimeError(f"OpenVINO put the model on {name} instead of {handle}")


def _places(declared: list[Any], compiled: list[Any]) -> dict[str, int]:
    """Where each port went: a model that is imported from a blob may have them in another order."""
    places = {}
    for index, port in enumerate(declared):
        name = _own_name(port)
        named = [at for at, other in enumerate(compiled) if name in other.names]
        places[name] = named[0] if named and index not in named else index
    return places


def _shape(port: Any) -> list[int | None]:
    """`port.shape` throws when any dimension is free."""
    if port.partial_shape.rank.is_dynamic:
        raise ValueError(f"input {_own_name(port)} has no rank; export the model with its shape")
    return [size.get_length() if size.is_static else None for size in port.partial_shape]


def _own_name(port: Any) -> str:
    """The name in the model's file. `any_name` may be that of a tensor that was merged into it."""
    name: str = port.node.friendly_name.split("/sink_port_")[0]
    return name if name in port.names or not port.names else port.any_name
