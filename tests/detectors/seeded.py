"""Untrained torch models made to answer, and exported."""

import cv2
import numpy as np


def shrunk(frames, width, height):
    return [cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA) for frame in frames]


def as_batch(frames):
    """RGB from 0 to 1."""
    import torch

    return torch.from_numpy(np.stack(frames)[..., ::-1].transpose(0, 3, 1, 2).copy()) / 255


def enliven(model, batch):
    """Fit each batch norm to real pictures; else the signal fades, and every cell says the same."""
    import torch

    model.eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.train()
    with torch.no_grad():
        model(batch)
    return model.eval()


def export(model, example, path, inputs, outputs, **more):
    import torch

    names = {"input_names": inputs, "output_names": outputs}
    torch.onnx.export(model, example, path, opset_version=17, dynamo=False, **names, **more)
    return path


def in_a_gap(scores, count):
    """A threshold that about this many scores pass, and that none is close to."""
    best = np.sort(np.ravel(scores))[::-1][count : 2 * count].astype(float)
    widest = np.argmin(np.diff(best))
    return float(best[widest : widest + 2].mean())
