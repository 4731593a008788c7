"""Gives the real CPU wheels of Paddle and TensorFlow an IPU side, as each is imported."""

import importlib
import importlib.util
import sys


class _AfterImport:
    def __init__(self):
        self._waiting = {"paddle", "tensorflow"}

    def find_spec(self, name, path=None, target=None):
        if name not in self._waiting:
            return None
        self._waiting.remove(name)
        spec = importlib.util.find_spec(name)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_extend(module):
                execute(module)
                importlib.import_module(f"{name}_ipu")

            spec.loader.exec_module = execute_and_extend
        return spec


sys.meta_path.insert(0, _AfterImport())
