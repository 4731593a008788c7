"""Bare decoding and bare inference, each alone: `FAMILY MODEL CLIP COPIES`, answered in JSON.

Each copy is one thread with a decoder or a model of its own, and nothing is converted or sent.
The models get every change to their graphs that falconet makes.
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import av
import numpy as np
import onnx

from falconet_drivers.backends.openvino.shuffles import without_shuffles

from .peers.detectors import DETECTORS, Array
from .peers.runtimes import Infer, import_openvino, on_onnxruntime, on_openvino

INFERENCES = 100


def decode(clip: str) -> int:
    with av.open(clip) as source:
        video = source.streams.video[0]
        video.codec_context.thread_count = 1
        for _ in source.decode(video):
            pass
        return video.frames


def repeat(infer: Infer, tensor: Array, times: int) -> int:
    for _ in range(times):
        infer(tensor)
    return times


def with_constant_weights(path: str) -> bytes:
    """onnxruntime does not optimise weights that are also listed as inputs, as PicoDet's are."""
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    for port in [port for port in model.graph.input if port.name in weights]:
        model.graph.input.remove(port)
    return bytes(model.SerializeToString())


def cost(copies: Sequence[Callable[[], int]]) -> float:
    """CPU seconds for each frame, with all the copies at work.

    The wall time would include the wait for the last copy, and a contender could beat that.
    """
    cpu = time.process_time()
    with ThreadPoolExecutor(len(copies)) as pool:
        frames = sum(pool.map(lambda work: work(), copies))
    return (time.process_time() - cpu) / frames


def main(family: str, model: str, clip: str, copies: int) -> None:
    side = DETECTORS[family].side
    tensor = np.random.default_rng(0).random((1, 3, side, side), np.float32)
    costs = {"decode": cost([partial(decode, clip)] * copies)}
    graph = import_openvino().Core().read_model(model)
    loaders = {
        "openvino": partial(on_openvino, without_shuffles(graph), 1),
        "onnxruntime": partial(on_onnxruntime, with_constant_weights(model), 1),
    }
    for name, load in loaders.items():
        models = [load() for _ in range(copies)]
        for infer in models:
            repeat(infer, tensor, 3)
        costs[name] = cost([partial(repeat, infer, tensor, INFERENCES) for infer in models])
    print(json.dumps(costs))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
