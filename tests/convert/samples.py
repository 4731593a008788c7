"""Configs of tiny checkpoints, and input for them."""

import numpy as np

RESNET = {
    "architectures": ["ResNetForImageClassification"],
    "model_type": "resnet",
    "embedding_size": 8,
    "hidden_sizes": [8, 16, 16],
    "depths": [1, 2, 1],
}
TIMM = {"architecture": "resnet18", "num_classes": 5, "pretrained_cfg": {"input_size": [3, 45, 64]}}
DETR = {
    "architectures": ["DetrForObjectDetection"],
    "model_type": "detr",
    "d_model": 16,
    "num_queries": 7,
    "encoder_layers": 1,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 24,
    "decoder_layers": 2,
    "decoder_attention_heads": 4,
    "decoder_ffn_dim": 12,
    "id2label": {"0": "person", "1": "bicycle", "2": "car"},
}


def pixels(batch, height, width):
    return np.random.default_rng(1).standard_normal((batch, 3, height, width), np.float32)
