"""Run under a Python with paddledet: exports a seeded model, and saves what it says of pictures.

Its arguments are a key of CASES and the pictures. It writes into the working directory.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import paddle
import yaml
from ppdet.core.workspace import load_config
from ppdet.data.reader import Compose
from ppdet.engine import Trainer

NMS = {
    "name": "MultiClassNMS",
    "nms_top_k": 500,
    "keep_top_k": 100,
    "score_threshold": 0.01,
    "nms_threshold": 0.6,
}
IMAGENET = {"NormalizeImage": {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}}
UNIT = {"NormalizeImage": {"mean": [0, 0, 0], "std": [1, 1, 1], "norm_type": "none"}}
STRETCH = {"Resize": {"target_size": [192, 320], "keep_ratio": False, "interp": 1}}
KEEP = {"Resize": {"target_size": [320, 320], "keep_ratio": True, "interp": 1}}
PPYOLOE = {
    "architecture": "YOLOv3",
    "YOLOv3": {
        "backbone": "CSPResNet",
        "neck": "CustomCSPPAN",
        "yolo_head": "PPYOLOEHead",
        "post_process": None,
    },
    "CSPResNet": {"return_idx": [1, 2, 3]},
    "CustomCSPPAN": {"out_channels": [384, 192, 96], "act": "swish"},
    "PPYOLOEHead": {"nms": NMS},
    "depth_mult": 0.33,
    "width_mult": 0.25,
}
YOLOV3 = {
    "architecture": "YOLOv3",
    "YOLOv3": {
        "backbone": "MobileNet",
        "neck": "YOLOv3FPN",
        "yolo_head": "YOLOv3Head",
        "post_process": "BBoxPostProcess",
    },
    "MobileNet": {"scale": 0.25, "feature_maps": [4, 6, 13]},
    "BBoxPostProcess": {"decode": {"name": "YOLOBox"}, "nms": NMS},
}
YOLOX = {
    "architecture": "YOLOX",
    "YOLOX": {"backbone": "CSPDarkNet", "neck": "YOLOCSPPAN", "head": "YOLOXHead"},
    "YOLOXHead": {"nms": NMS, "assigner": {"name": "SimOTAAssigner"}},
    "depth_mult": 0.33,
    "width_mult": 0.25,
}
# The model, the input's shape, and the steps
CASES = {
    "ppyoloe": (PPYOLOE, [3, 192, 320], [STRETCH, UNIT]),
    "yolov3-any-size": (YOLOV3, None, [KEEP, IMAGENET]),
    "yolov3": (YOLOV3, [3, 192, 320], [STRETCH, IMAGENET]),
    "yolox": (
        YOLOX,
        [3, 320, 320],
        [KEEP, {"Pad": {"size": [320, 320], "fill_value": [114.0] * 3}}],
    ),
}


def main(case, *pictures):
    model, shape, steps = CASES[case]
    steps = [{"Decode": {}}, *steps, {"Permute": {}}]
    reader = {"sample_transforms": steps, "inputs_def": {"image_shape": shape}}
    Path("labels.list.txt").write_text("ant\nbee\ncat\n")
    dataset = {"name": "ImageFolder", "anno_path": "labels.list.txt", "dataset_dir": "."}
    rest = {"metric": "VOC", "num_classes": 3, "TestReader": reader, "TestDataset": dataset}
    Path("model.yml").write_text(yaml.safe_dump({**model, **rest}))
    paddle.seed(0)
    trainer = Trainer(load_config("model.yml"), mode="test")
    network = trainer.model
    samples = [Compose(steps)({"im_file": path}) for path in pictures]
    keys = "image", "im_shape", "scale_factor"
    batch = {key: paddle.to_tensor(np.float32([sample[key] for sample in samples])) for key in keys}

    network.eval()
    for layer in network.sublayers():
        if isinstance(layer, paddle.nn.Conv2D) and not layer.weight.numpy().any():
            layer.weight.set_value(paddle.randn(layer.weight.shape) * 0.1)
        if isinstance(layer, (paddle.nn.BatchNorm, paddle.nn.BatchNorm2D)):
            layer._momentum = 0.0  # one pass then fits it to these pictures
            layer.train()
    with paddle.no_grad():
        network(batch)
        network.eval()
        for index, path in enumerate(pictures):
            found = network({key: value[index : index + 1] for key, value in batch.items()})
            np.save(f"{path}.npy", found["bbox"].numpy())
    trainer.export(".")
    files = "--model_filename model.pdmodel --params_filename model.pdiparams --opset_version 13"
    converter = Path(sys.executable).with_name("paddle2onnx")
    subprocess.run(
        [converter, "--model_dir", "model", "--save_file", "model/model.onnx", *files.split()],
        check=True,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
