"""Gives the real OpenVINO a MYRIAD, GPU and NPU plugin, all of which compute on its CPU plugin.

With this folder on PYTHONPATH, it reads the JSON file that $INTEL_PLUGINS names before each step:
`cards` (handle: name, PCI address), `placed_on`, `renames`, and an error text for `load` or `infer`.
It appends each compile and import to a `.log` beside that file.

Sticks follow the plugin's myriad_executor.cpp and myriad_metrics.cpp: a core lists the unbooted ones
and those that it booted itself, and a stick holds ten networks.
"""

import json
import os
import pickle
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
sys.modules["openvino_telemetry"] = None
SCRIPT = Path(os.environ["INTEL_PLUGINS"])
USB = Path("/sys/bus/usb/devices")


def told(key, default=None):
    return json.loads(SCRIPT.read_text()).get(key, default)


def fail_if_told(step):
    if text := told(step):
        raise RuntimeError(text)


def on_bus(product, suffix):
    found = (path.parent for path in USB.glob("*/idProduct") if product in path.read_text())
    return [device.name.replace("-", ".") + suffix for device in found]


class Proxy:
    def __init__(self, real):
        self.real = real

    def __getattr__(self, name):
        return getattr(self.real, name)


class Compiled(Proxy):
    handle = recipe = None

    def infer(self, *inputs, **more):
        fail_if_told("infer")
        return self.real.infer(*inputs, **more)

    def create_infer_request(self):
        request = Compiled(self.real.create_infer_request())
        request.owner = self
        return request

    def get_property(self, key):
        if key == "EXECUTION_DEVICES":
            return [told("placed_on", self.handle)]
        return self.real.get_property(key)

    def export_model(self):
        return pickle.dumps(self.recipe)

    def export(self, path):
        Path(path).write_bytes(self.export_model())


class Core(Proxy):
    def __init__(self):
        super().__init__(RealCore())
        self.booted, self.networks = set(), weakref.WeakSet()

    def sticks(self):
        own = on_bus("f63b", "-") if told("renames") and self.booted else self.booted
        return sorted({*on_bus("2485", "-ma2480"), *own})

    def get_property(self, handle, key):
        cards = told("cards", {})
        if key == "AVAILABLE_DEVICES":
            if handle == "MYRIAD":
                return self.sticks()
            return [name.partition(".")[2] or "3720" for name in cards if name.startswith(handle)]
        name, address = cards[handle]
        if key == "FULL_DEVICE_NAME":
            return name
        if address is None:
            raise RuntimeError(f"Unsupported configuration key: {key}")
        return SimpleNamespace(domain=0, bus=address[0], device=address[1], function=0)

    get_metric = get_property

    def open(self, step, handle, settings, make):
        if handle.startswith("MYRIAD"):
            name = handle.partition(".")[2]
            if name not in self.sticks():
                raise RuntimeError(f"Myriad device: {name} not found.")
            if len(self.networks) == 10:
                raise RuntimeError(f"Maximum number of networks reached for device: {name}")
            self.booted.add(name)
        fail_if_told("load")
        with SCRIPT.with_suffix(".log").open("a") as log:
            print(json.dumps([step, handle, settings]), file=log)
        compiled = Compiled(make())
        compiled.handle = handle
        self.networks.add(compiled)
        return compiled

    def compile_model(self, model, handle, settings):
        if handle != "CPU" and not handle.startswith("GPU") and model.is_dynamic():
            raise RuntimeError("the shapes are not static")
        exact = {"INFERENCE_PRECISION_HINT": "f32"}
        made = self.open(
            "compile", handle, settings, lambda: self.real.compile_model(model, "CPU", exact)
        )
        blob = made.real.export_model()
        made.recipe = blob if isinstance(blob, bytes) else blob.getvalue()
        return made

    def import_model(self, blob, handle):
        exact = {"INFERENCE_PRECISION_HINT": "f32"}
        return self.open(
            "import", handle, {}, lambda: self.real.import_model(pickle.loads(blob), "CPU", exact)
        )

    def load_network(self, network, handle, settings):
        if any(info.precision == "I64" for info in network.input_info.values()):
            raise RuntimeError("[PARAMETER_MISMATCH] Unsupported input precision: I64")
        made = self.open("compile", handle, settings, lambda: self.on_cpu(network))
        files = [SCRIPT.with_suffix(suffix) for suffix in (".xml", ".bin")]
        network.serialize(*map(str, files))
        made.recipe = [file.read_bytes() for file in files]
        return made

    def import_network(self, path, handle):
        network = self.real.read_network(*pickle.loads(Path(path).read_bytes()), True)
        return self.open("import", handle, {}, lambda: self.on_cpu(network))

    def on_cpu(self, network):
        return self.real.load_network(network, "CPU", {"ENFORCE_BF16": "NO"})


def install():
    import openvino

    if hasattr(openvino, "Core"):
        api, name = openvino, "Core"
    elif Path(openvino.__file__).with_name("runtime").exists():
        import openvino.runtime

        api, name = openvino.runtime, "Core"
    else:
        import openvino.inference_engine

        api, name = openvino.inference_engine, "IECore"
    real = getattr(api, name)
    setattr(api, name, Core)
    return real


RealCore = install()
