"""ONNX Runtime, with its CPU, CUDA, TensorRT and OpenVINO execution providers."""

from .backend import OnnxRuntime

__all__ = ["OnnxRuntime"]
