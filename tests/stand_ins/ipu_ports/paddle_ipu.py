"""As Paddle's ipu_executor.cc: one executor in a process, on the first free IPU. The CPU computes."""

import os
from pathlib import Path
from types import SimpleNamespace

import ipu_machine
import numpy as np
import paddle
from paddle import inference

_create_on_cpu = inference.create_predictor
_executor = SimpleNamespace(key=None, lock=None, predictor=None)


class Config(inference.Config):
    on_ipu = half = half_partials = False

    def enable_ipu(self, ipu_device_num=1, ipu_micro_batch_size=1):
        self.on_ipu = True

    def set_ipu_config(self, ipu_enable_fp16=False, ipu_enable_half_partial=False):
        self.half, self.half_partials = ipu_enable_fp16, ipu_enable_half_partial


class Predictor:
    def __init__(self, config):
        if _executor.lock:
            _executor.lock.close()
        # A "taken" fault is another process that wins the race for that IPU.
        free = (key for key in ipu_machine.present() if not ipu_machine.take_fault(key, "attach"))
        for key in free:
            _executor.key, _executor.lock = key, ipu_machine.attach(key)
            if _executor.lock:
                break
        else:
            raise RuntimeError("no IPU is available")
        cache = os.environ.get("POPART_CACHE_DIR")
        details = {"half": config.half, "half_partials": config.half_partials}
        ipu_machine.compile_or_load(key, cache and Path(cache, "model.popef"), **details)
        _executor.predictor = _create_on_cpu(config)
        self._float = np.float16 if config.half else np.float32
        self.get_input_names = _executor.predictor.get_input_names
        self.get_output_names = _executor.predictor.get_output_names

    def get_input_handle(self, name):
        def copy_from_cpu(array):
            if array.dtype.kind == "f":
                assert array.dtype == self._float, f"Type discrepancy for tensor {name}"
                array = array.astype(np.float32)
            _executor.predictor.get_input_handle(name).copy_from_cpu(array)

        return SimpleNamespace(copy_from_cpu=copy_from_cpu)

    def run(self):
        if fault := ipu_machine.take_fault(_executor.key, "run"):
            raise RuntimeError(f"{fault}_runtime_error: injected")
        _executor.predictor.run()
        ipu_machine.record("run", _executor.key)

    def get_output_handle(self, name):
        array = _executor.predictor.get_output_handle(name).copy_to_cpu()
        return SimpleNamespace(
            copy_to_cpu=lambda: array.astype(self._float) if array.dtype.kind == "f" else array
        )


paddle.is_compiled_with_ipu = lambda: True
inference.Config = Config
inference.create_predictor = lambda config: (Predictor if config.on_ipu else _create_on_cpu)(config)
