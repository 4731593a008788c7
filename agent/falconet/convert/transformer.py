"""The layers of DETR's transformer, on tokens of shape [batch, count, width]."""

from dataclasses import dataclass

from falconet.convert.graph import Graph
from falconet.convert.weights import Weights

# torch's default, which DETR's config cannot change.
_NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Layers:
    graph: Graph
    weights: Weights
    width: int

    def linear(self, name: str, tokens: str, inputs: int, outputs: int, scale: float = 1) -> str:
        graph = self.graph
        matrix = self.weights.take(f"{name}.weight", outputs, inputs)
        bias = self.weights.take(f"{name}.bias", outputs)
        product = graph.op("MatMul", tokens, graph.floats(name, matrix.T * scale))
        return graph.op("Add", product, graph.floats(name, bias * scale))

    def norm(self, name: str, tokens: str) -> str:
        """Layer norm, spelt exactly as the runtimes expect it in order to fuse it into one node."""
        graph = self.graph
        centred = graph.op("Sub", tokens, graph.op("ReduceMean", tokens, axes=[-1]))
        squares = graph.op("Pow", centred, graph.floats("two", 2))
        variance = graph.op("ReduceMean", squares, axes=[-1])
        spread = graph.op("Sqrt", graph.op("Add", variance, graph.floats("epsilon", _NORM_EPSILON)))
        gain = graph.floats(name, self.weights.take(f"{name}.weight", self.width))
        bias = graph.floats(name, self.weights.take(f"{name}.bias", self.width))
        return graph.op("Add", graph.op("Mul", graph.op("Div", centred, spread), gain), bias)

    def attend(self, name: str, heads: int, tokens: str, query: str, key: str, value: str) -> str:
        """Add attention to `tokens`, then normalise."""
        graph, width = self.graph, self.width
        head_width = width // heads

        def split(part: str, source: str, order: list[int], scale: float = 1) -> str:
            projected = self.linear(f"{name}.{part}_proj", source, width, width, scale)
            by_head = graph.reshape(projected, 0, 0, heads, head_width)
            return graph.op("Transpose", by_head, perm=order)

        # Scaling the query's weights saves a pass over the scores, the largest tensor here.
        queries = split("q", query, [0, 2, 1, 3], head_width**-0.5)
        scores = graph.op("MatMul", queries, split("k", key, [0, 2, 3, 1]))
        shares = graph.op("Softmax", scores, axis=3)
        mixed = graph.op("MatMul", shares, split("v", value, [0, 2, 1, 3]))
        joined = graph.reshape(graph.op("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, width)
        projection = self.weights.spelling(f"{name}.out_proj", f"{name}.o_proj")
        update = self.linear(projection, joined, width, width)
        return self.norm(f"{name}_layer_norm", graph.op("Add", tokens, update))

    def attend_to_self(self, layer: str, heads: int, tokens: str, positions: str) -> str:
        placed = self.graph.op("Add", tokens, positions)
        return self.attend(f"{layer}.self_attn", heads, tokens, placed, placed, tokens)

    def feed_forward(self, layer: str, hidden_width: int, tokens: str) -> str:
        """Add the two-layer perceptron's output to `tokens`, then normalise."""
        name = self.weights.spelling(f"{layer}.mlp", layer)  # transformers 5 adds a level
        hidden = self.graph.op("Relu", self.linear(f"{name}.fc1", tokens, self.width, hidden_width))
        update = self.linear(f"{name}.fc2", hidden, hidden_width, self.width)
        return self.norm(f"{layer}.final_layer_norm", self.graph.op("Add", tokens, update))
