"""ResNet and DETR in float64 numpy, sharing no code with the converter.

A weight is drawn when the computation first asks for it, so one pass gives both a tiny checkpoint
and the outputs that it should produce.
"""

import json

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def encode(array, dtype):
    if dtype == "BF16":
        return (array.astype("<f4").view("<u4") >> 16).astype("<u2")
    return array.astype({"F32": "<f4", "F16": "<f2", "I64": "<i8", "I8": "i1"}[dtype])


def relu(x):
    return np.maximum(x, 0)


def windows(x, kernel, stride, dilation=1, fill=0):
    pad = kernel // 2 * dilation
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    spans = sliding_window_view(x, (2 * pad + 1,) * 2, axis=(2, 3))
    return spans[:, :, ::stride, ::stride, ::dilation, ::dilation]


class Reference:
    def __init__(self, dtype="F32"):
        self.dtype = dtype
        self.tensors = {}
        self.random = np.random.default_rng(0)

    def save(self, folder, config, processor=None):
        header, data = {"__metadata__": {"format": "pt"}}, bytearray()
        for name, tensor in self.tensors.items():
            dtype = {"int64": "I64", "int8": "I8"}.get(tensor.dtype.name, self.dtype)
            start = len(data)
            data += encode(tensor, dtype).tobytes()
            span = [start, len(data)]
            header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": span}
        text = json.dumps(header).encode()
        (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
        (folder / "config.json").write_text(json.dumps(config))
        if processor is not None:
            (folder / "preprocessor_config.json").write_text(json.dumps(processor))

    def weight(self, name, shape, centre=0.0, spread=0.3):
        if name not in self.tensors:
            stored = encode(centre + self.random.uniform(-spread, spread, shape), self.dtype)
            if self.dtype == "BF16":
                stored = (stored.astype("<u4") << 16).view("<f4")
            self.tensors[name] = stored.astype(np.float64)
        return self.tensors[name]

    def matrix(self, name, *shape):
        return self.weight(f"{name}.weight", shape, spread=(3 / np.prod(shape[1:])) ** 0.5)

    def linear(self, name, x, outputs):
        return x @ self.matrix(name, outputs, x.shape[-1]).T + self.weight(f"{name}.bias", outputs)

    def conv(self, name, norm, x, outputs, kernel, stride=1, dilation=1):
        weights = self.matrix(name, outputs, x.shape[1], kernel, kernel)
        x = np.einsum("nchwij,ocij->nhwo", windows(x, kernel, stride, dilation), weights)
        self.tensors[f"{norm}.num_batches_tracked"] = np.array(7, np.int64)
        x = x - self.weight(f"{norm}.running_mean", outputs)
        x = x / np.sqrt(self.weight(f"{norm}.running_var", outputs, centre=1) + 1e-5)
        x = x * self.weight(f"{norm}.weight", outputs, centre=0.8)
        return (x + self.weight(f"{norm}.bias", outputs)).transpose(0, 3, 1, 2)

    def stem(self, name, norm, x):
        x = relu(self.conv(name, norm, x, 8, 7, 2))
        return windows(x, 3, 2, fill=-np.inf).max(axis=(4, 5))

    def timm_resnet(self, prefix, x, architecture, dilated=False):
        x = self.stem(f"{prefix}conv1", f"{prefix}bn1", x)
        depths = (3, 4, 6, 3) if architecture == "resnet50" else (2, 2, 2, 2)
        for stage, (depth, width) in enumerate(zip(depths, (8, 12, 16, 20), strict=True), 1):
            for index in range(depth):
                name = f"{prefix}layer{stage}.{index}"
                wide = dilated and stage == 4
                stride = 2 if index == 0 and stage > 1 and not wide else 1
                first = (3, stride, 2 if wide and index else 1)
                convs = [(width, *first), (width, 3, 1, 2 if wide else 1)]
                if architecture != "resnet18":
                    convs = [(6, 1), (6, *first), (width, 1)]
                y = x
                for n, conv in enumerate(convs, 1):
                    y = self.conv(f"{name}.conv{n}", f"{name}.bn{n}", y, *conv)
                    y = relu(y) if n < len(convs) else y
                if x.shape[1] != width:
                    down = f"{name}.downsample"
                    x = self.conv(f"{down}.0", f"{down}.1", x, width, 1, stride)
                x = relu(x + y)
        return x

    def transformers_resnet(self, prefix, x, config):
        def names(module):
            return f"{prefix}{module}.convolution", f"{prefix}{module}.normalization"

        x = self.stem(*names("embedder.embedder"), x)
        for stage, width in enumerate(config["hidden_sizes"]):
            for index in range(config["depths"][stage]):
                name = f"encoder.stages.{stage}.layers.{index}"
                halves = index == 0 and (stage or config.get("downsample_in_first_stage"))
                stride = 2 if halves else 1
                if config.get("layer_type") == "basic":
                    convs = [(width, 3, stride), (width, 3)]
                elif config.get("downsample_in_bottleneck"):
                    convs = [(width // 4, 1, stride), (width // 4, 3), (width, 1)]
                else:
                    convs = [(width // 4, 1), (width // 4, 3, stride), (width, 1)]
                y = x
                for n, conv in enumerate(convs):
                    y = self.conv(*names(f"{name}.layer.{n}"), relu(y), *conv)
                if halves or x.shape[1] != width:
                    x = self.conv(*names(f"{name}.shortcut"), x, width, 1, stride)
                x = relu(x + y)
        return x

    def classify(self, head, features, classes=5):
        return {"logits": self.linear(head, features.mean(axis=(2, 3)), classes)}

    def layer_norm(self, name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        width = x.shape[-1]
        return x * self.weight(f"{name}.weight", width, 1) + self.weight(f"{name}.bias", width)

    def attention(self, name, heads, x, query, key, value):
        width = x.shape[-1]
        parts = (
            np.split(self.linear(f"{name}.{letter}_proj", source, width), heads, axis=-1)
            for letter, source in zip("qkv", (query, key, value), strict=True)
        )
        mixed = []
        for q, k, v in zip(*parts, strict=True):
            odds = np.exp(q @ k.swapaxes(1, 2) / np.sqrt(width / heads))
            mixed.append(odds / odds.sum(-1, keepdims=True) @ v)
        update = self.linear(f"{name}.out_proj", np.concatenate(mixed, -1), width)
        return self.layer_norm(f"{name}_layer_norm", x + update)

    def feed_forward(self, name, x, hidden):
        update = self.linear(
            f"{name}.fc2", relu(self.linear(f"{name}.fc1", x, hidden)), x.shape[-1]
        )
        return self.layer_norm(f"{name}.final_layer_norm", x + update)

    def detr(self, features, config):
        batch, channels, rows, columns = features.shape
        width, queries = config["d_model"], config["num_queries"]
        kernel = self.matrix("model.input_projection", width, channels, 1, 1)[:, :, 0, 0]
        x = features.reshape(batch, channels, -1).swapaxes(1, 2) @ kernel.T
        x = x + self.weight("model.input_projection.bias", width)
        where = sine_positions(rows, columns, width)
        for index in range(config["encoder_layers"]):
            name, heads = f"model.encoder.layers.{index}", config["encoder_attention_heads"]
            x = self.attention(f"{name}.self_attn", heads, x, x + where, x + where, x)
            x = self.feed_forward(name, x, config["encoder_ffn_dim"])
        slots = self.weight("model.query_position_embeddings.weight", (queries, width), spread=2)
        y = np.zeros((batch, queries, width))
        for index in range(config["decoder_layers"]):
            name, heads = f"model.decoder.layers.{index}", config["decoder_attention_heads"]
            y = self.attention(f"{name}.self_attn", heads, y, y + slots, y + slots, y)
            y = self.attention(f"{name}.encoder_attn", heads, y, y + slots, x + where, x)
            y = self.feed_forward(name, y, config["decoder_ffn_dim"])
            if config.get("auxiliary_loss"):
                y = self.layer_norm("model.decoder.layernorm", y)
        y = self.layer_norm("model.decoder.layernorm", y)
        logits = self.linear("class_labels_classifier", y, len(config["id2label"]) + 1)
        for index in range(2):
            y = relu(self.linear(f"bbox_predictor.layers.{index}", y, width))
        boxes = 1 / (1 + np.exp(-self.linear("bbox_predictor.layers.2", y, 4)))
        return {"logits": logits, "pred_boxes": boxes}


def sine_positions(rows, columns, width):
    def waves(cell, cells):
        angle = (cell + 1) / cells * 2 * np.pi
        periods = 10_000 ** (np.arange(width // 4) / (width // 4))
        return [wave(angle / period) for period in periods for wave in (np.sin, np.cos)]

    return np.array([waves(r, rows) + waves(c, columns) for r, c in np.ndindex(rows, columns)])
