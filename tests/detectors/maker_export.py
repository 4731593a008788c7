"""Runs in the makers' environment: `maker_export.py rfdetr|yolo_nas PICTURE…`.

It exports a model with seeded weights into the current folder, and saves what the maker's own
`predict` finds in each picture as rows of corners, score and class.
"""

import sys
from functools import partial

import cv2
import numpy as np
import torch
from seeded import as_batch, enliven, shrunk

LABELS = ["ant", "bee", "cat"]
SIDE = 320


def rfdetr(frames):
    from rfdetr import RFDETRNano

    model = RFDETRNano(pretrain_weights=None, num_classes=len(LABELS), device="cpu")
    model.model.class_names = LABELS
    with torch.no_grad():  # as initialised, every query would give the same score
        for name, weights in model.model.model.named_parameters():
            if name.startswith(("class_embed.weight", "query_feat", "bbox_embed.layers.2.weight")):
                weights.normal_(0, 0.05)
    for frame in frames:
        found = model.predict(frame[..., ::-1].copy(), threshold=0)
        yield np.c_[found.xyxy, found.confidence, found.class_id]
    model.export(output_dir=".", verbose=False)


def yolo_nas(frames):
    from super_gradients.conversion import DetectionOutputFormatMode as Format
    from super_gradients.training import models
    from super_gradients.training.processing import processing

    torch.onnx.export = partial(torch.onnx.export, dynamo=False)  # it predates the new exporter
    model = models.get("yolo_nas_s", num_classes=len(LABELS))
    for name, weights in model.named_parameters():
        if "cls_pred.weight" in name or "reg_pred.weight" in name:  # they start as zeros
            torch.nn.init.normal_(weights, 0, 0.15)
    enliven(model, as_batch(shrunk(frames, SIDE, SIDE)))
    steps = [
        processing.DetectionLongestMaxSizeRescale((SIDE, SIDE)),
        processing.DetectionCenterPadding((SIDE, SIDE), pad_value=114),
        processing.StandardizeImage(255.0),
        processing.ImagePermute(),
    ]
    model.set_dataset_processing_params(LABELS, processing.ComposeProcessing(steps), 0.7, 0.05)
    for frame in frames:
        found = model.predict(frame[..., ::-1].copy(), fuse_model=False, fp16=False).prediction
        yield np.c_[found.bboxes_xyxy, found.confidence, found.labels]
    model.export("bare.onnx", preprocessing=False, postprocessing=False)
    model.export("flat.onnx", output_predictions_format=Format.FLAT_FORMAT)
    model.export("batch.onnx", output_predictions_format=Format.BATCH_FORMAT)


if __name__ == "__main__":
    torch.manual_seed(0)
    case, *names = sys.argv[1:]
    answers = {"rfdetr": rfdetr, "yolo_nas": yolo_nas}[case]([cv2.imread(name) for name in names])
    for name, rows in zip(names, list(answers), strict=True):
        np.save(f"{name}.npy", rows)
