"""BERT's kin and ViT in float64 numpy, in the manner of `Reference`."""

import math

import numpy as np

from convert.reference import Reference, relu

WIDTH, HIDDEN, HEADS, DEPTH, WORDS, POSITIONS = 16, 24, 2, 2, 64, 20
EPSILON = 1e-3  # large enough to show whether the config's is used


def config_of(architecture, **changes):
    if architecture.startswith("DistilBert"):
        sizes = {"dim": WIDTH, "hidden_dim": HIDDEN, "n_heads": HEADS, "n_layers": DEPTH}
    else:
        sizes = {
            "hidden_size": WIDTH,
            "intermediate_size": HIDDEN,
            "num_attention_heads": HEADS,
            "num_hidden_layers": DEPTH,
            "layer_norm_eps": EPSILON,
        }
    shared = {"architectures": [architecture], "vocab_size": WORDS}
    return shared | sizes | {"max_position_embeddings": POSITIONS} | changes


def token_batch(*lengths):
    """Rows of these lengths, padded with RoBERTa's padding token."""
    mask = np.int64(np.arange(max(lengths)) < np.array(lengths)[:, None])
    ids = np.random.default_rng(1).integers(2, WORDS, mask.shape)
    return {"input_ids": np.where(mask, ids, 1), "attention_mask": mask}


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


class Encoders(Reference):
    def norm(self, name, x, epsilon=EPSILON):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
        return x * self.weight(f"{name}.weight", WIDTH, 1) + self.weight(f"{name}.bias", WIDTH)

    def mix(self, prefix, names, x, mask):
        *qkv, output = (prefix + name for name in names.split())
        parts = (np.split(self.linear(name, x, WIDTH), HEADS, axis=-1) for name in qkv)
        mixed = []
        for q, k, v in zip(*parts, strict=True):
            odds = np.exp(q @ k.swapaxes(1, 2) / np.sqrt(WIDTH / HEADS)) * mask[:, None]
            mixed.append(odds / odds.sum(-1, keepdims=True) @ v)
        return self.linear(output, np.concatenate(mixed, -1), WIDTH)

    def mlp(self, first, second, x):
        return self.linear(second, gelu(self.linear(first, x, HIDDEN)), WIDTH)

    def table(self, name, rows):
        return self.weight(f"{name}_embeddings.weight", (rows, WIDTH), spread=1)

    def bert(self, root, ids, mask, positions):
        x = self.table(f"{root}embeddings.word", WORDS)[ids]
        x = x + self.table(f"{root}embeddings.position", POSITIONS)[positions]
        x = x + self.table(f"{root}embeddings.token_type", 2)[0]
        x = self.norm(f"{root}embeddings.LayerNorm", x)
        for layer in (f"{root}encoder.layer.{index}." for index in range(DEPTH)):
            names = "self.query self.key self.value output.dense"
            x = x + self.mix(f"{layer}attention.", names, x, mask)
            x = self.norm(f"{layer}attention.output.LayerNorm", x)
            x = x + self.mlp(f"{layer}intermediate.dense", f"{layer}output.dense", x)
            x = self.norm(f"{layer}output.LayerNorm", x)
        return x

    def distilbert(self, root, ids, mask, positions):
        x = self.table(f"{root}embeddings.word", WORDS)[ids]
        x = x + self.table(f"{root}embeddings.position", POSITIONS)[positions]
        x = self.norm(f"{root}embeddings.LayerNorm", x, 1e-12)
        for layer in (f"{root}transformer.layer.{index}." for index in range(DEPTH)):
            x = x + self.mix(f"{layer}attention.", "q_lin k_lin v_lin out_lin", x, mask)
            x = self.norm(f"{layer}sa_layer_norm", x, 1e-12)
            x = x + self.mlp(f"{layer}ffn.lin1", f"{layer}ffn.lin2", x)
            x = self.norm(f"{layer}output_layer_norm", x, 1e-12)
        return x

    def text(self, architecture, input_ids, attention_mask, classes=3):
        kind, _, head = (
            architecture.removesuffix("Model").lower().removeprefix("xlm").partition("for")
        )
        positions = np.arange(input_ids.shape[1])
        if kind == "roberta":
            positions = np.where(input_ids == 1, 1, positions + 2)
        encode = self.distilbert if kind == "distilbert" else self.bert
        x = encode(f"{kind}." if head else "", input_ids, attention_mask, positions)
        if head == "tokenclassification":
            return {"logits": self.linear("classifier", x, classes)}
        if head != "sequenceclassification":
            return {"last_hidden_state": x}
        first, activate, last = {
            "bert": ("bert.pooler.dense", np.tanh, "classifier"),
            "distilbert": ("pre_classifier", relu, "classifier"),
            "roberta": ("classifier.dense", np.tanh, "classifier.out_proj"),
        }[kind]
        return {"logits": self.linear(last, activate(self.linear(first, x[:, 0], WIDTH)), classes)}

    def vit(self, architecture, pixels, patch=4):
        """Of square pictures, with the grid that the positions were learnt on."""
        dino, bare = architecture.startswith("Dino"), architecture.endswith("Model")
        root = "" if bare else "dinov2." if dino else "vit."
        batch, side = len(pixels), pixels.shape[2] // patch
        name = f"{root}embeddings.patch_embeddings.projection"
        cells = pixels.reshape(batch, 3, side, patch, side, patch)
        x = np.einsum("bcyixj,wcij->byxw", cells, self.matrix(name, WIDTH, 3, patch, patch))
        x = x.reshape(batch, -1, WIDTH) + self.weight(f"{name}.bias", WIDTH)
        first = self.weight(f"{root}embeddings.cls_token", (1, 1, WIDTH))
        x = np.concatenate([first.repeat(batch, 0), x], 1)
        x = x + self.weight(f"{root}embeddings.position_embeddings", (1, *x.shape[1:]))
        for layer in (f"{root}encoder.layer.{index}." for index in range(DEPTH)):
            names = "attention.query attention.key attention.value output.dense"
            y = self.norm(layer + ("norm1" if dino else "layernorm_before"), x)
            y = self.mix(f"{layer}attention.", names, y, np.ones(x.shape[:2]))
            x = x + y * (self.weight(f"{layer}layer_scale1.lambda1", WIDTH) if dino else 1)
            if dino:
                y = self.mlp(f"{layer}mlp.fc1", f"{layer}mlp.fc2", self.norm(f"{layer}norm2", x))
                x = x + y * self.weight(f"{layer}layer_scale2.lambda1", WIDTH)
            else:
                y = self.norm(f"{layer}layernorm_after", x)
                x = x + self.mlp(f"{layer}intermediate.dense", f"{layer}output.dense", y)
        x = self.norm(f"{root}layernorm", x)
        if bare:
            return {"image_embeds": x[:, 0]}
        features = np.concatenate([x[:, 0], x[:, 1:].mean(1)], 1) if dino else x[:, 0]
        return {"logits": self.linear("classifier", features, 3)}
