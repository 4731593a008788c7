"""`tensorflow.python.ipu`, as in graphcore/tensorflow r2.6. XLA compiles for the CPU instead."""

import enum
import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import ipu_machine
import tensorflow as tf

_FLAGS = os.environ.get("TF_POPLAR_FLAGS", "")  # read once, at the import
_system = SimpleNamespace(key=None, lock=None, partials=None)

DeviceConnectionType = enum.Enum("DeviceConnectionType", "ALWAYS ON_DEMAND PRE_COMPILE NEVER")


class IPUConfig:
    __slots__ = ("convolutions", "device_connection", "matmuls", "select_ipus")

    def __init__(self):
        self.device_connection = SimpleNamespace(type=DeviceConnectionType.ALWAYS)
        self.matmuls = SimpleNamespace(poplar_options={})
        self.convolutions = SimpleNamespace(poplar_options={})

    def configure_ipu_system(self):
        assert not _system.lock, "configuring anew resets the models that are loaded"
        (number,) = self.select_ipus
        _system.key = ipu_machine.present()[number]
        _system.lock = ipu_machine.attach(_system.key)
        _system.partials = [
            part.poplar_options.get("partialsType") for part in (self.matmuls, self.convolutions)
        ]
        if not _system.lock:
            raise tf.errors.InternalError(None, None, "Could not find an available device")


class IPUStrategy:
    def __init__(self):
        self._strategy, self._compiled = tf.distribute.OneDeviceStrategy("/cpu:0"), set()
        self.scope = self._strategy.scope

    def run(self, fn, args=()):
        assert _system.lock, "the IPU system is not configured"
        assert not tf.config.get_soft_device_placement(), "operators may move to the CPU"
        program = fn.get_concrete_function(*args)  # a plain function is refused
        assert not program.variables, "the variables are on another device"
        if program not in self._compiled:
            self._compiled.add(program)
            cache = re.search(r"--executable_cache_path=(\S+)", _FLAGS)
            cached = cache and Path(cache[1], "model.poplar_exec")
            ipu_machine.compile_or_load(_system.key, cached, partials=_system.partials)
        if fault := ipu_machine.take_fault(_system.key, "run"):
            raise tf.errors.InternalError(
                None, None, f"[Poplar][Execute engine] {fault}_runtime_error"
            )
        ipu_machine.record("run", _system.key)
        return self._strategy.run(fn, args)


sys.modules["tensorflow.python.ipu"] = sys.modules["tensorflow.python"].ipu = SimpleNamespace(
    config=SimpleNamespace(IPUConfig=IPUConfig, DeviceConnectionType=DeviceConnectionType),
    ipu_strategy=SimpleNamespace(IPUStrategy=IPUStrategy),
    utils=SimpleNamespace(running_on_ipu_model=lambda: "--use_ipu_model" in _FLAGS.split()),
)
