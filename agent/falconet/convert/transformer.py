"""The layers of a transformer, on tokens of shape [batch, count, width]."""

from collections.abc import Sequence
from dataclasses import dataclass

from falconet.convert.graph import Graph
from falconet.convert.weights import Weights


@dataclass(frozen=True)
class Layers:
    graph: Graph
    weights: Weights
    width: int
    epsilon: float = 1e-5  # of layer norm; torch's default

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
        spread = graph.op("Sqrt", graph.op("Add", variance, graph.floats("epsilon", self.epsilon)))
        gain = graph.floats(name, self.weights.take(f"{name}.weight", self.width))
        bias = graph.floats(name, self.weights.take(f"{name}.bias", self.width))
        return graph.op("Add", graph.op("Mul", graph.op("Div", centred, spread), gain), bias)

    def attention(
        self, projections: Sequence[str], heads: int, sources: Sequence[str], bias: str = ""
    ) -> str:
        """Both sequences begin with query, key and value; the fourth projection is the output's.

        `bias` is added to the scores.
        """
        graph, width = self.graph, self.width
        head_width = width // heads

        def split(part: int, order: list[int], scale: float = 1) -> str:
            projected = self.linear(projections[part], sources[part], width, width, scale)
            by_head = graph.reshape(projected, 0, 0, heads, head_width)
            return graph.op("Transpose", by_head, perm=order)

        # Scaling the query's weights saves a pass over the scores, the largest tensor here.
        queries = split(0, [0, 2, 1, 3], head_width**-0.5)
        scores = graph.op("MatMul", queries, split(1, [0, 2, 3, 1]))
        shares = graph.op("Softmax", graph.op("Add", scores, bias) if bias else scores, axis=3)
        mixed = graph.op("MatMul", shares, split(2, [0, 2, 1, 3]))
        joined = graph.reshape(graph.op("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, width)
        return self.linear(projections[3], joined, width, width)

    def perceptron(self, first: str, second: str, hidden: int, activation: str, tokens: str) -> str:
        widened = self.linear(first, tokens, self.width, hidden)
        active = self._gelu(widened) if activation == "gelu" else self.graph.op("Relu", widened)
        return self.linear(second, active, hidden, self.width)

    def first_token(self, tokens: str) -> str:
        """[batch, width]: the token that an encoder is trained to sum up its input in."""
        return self.graph.op("Gather", tokens, self.graph.ints(0), axis=1)

    def classify(
        self, name: str, features: str, inputs: int, labels: int | None, *axes: str
    ) -> None:
        """Publish `logits`. `axes` names those before the classes."""
        classes = len(self.weights.take(f"{name}.bias", labels))
        self.graph.output("logits", self.linear(name, features, inputs, classes), *axes, classes)

    def _gelu(self, values: str) -> str:
        """Spelt as torch exports it, which the runtimes fuse into one node."""
        graph = self.graph
        curve = graph.op("Erf", graph.op("Div", values, graph.floats("root_two", 2**0.5)))
        gated = graph.op("Mul", values, graph.op("Add", curve, graph.floats("one", 1)))
        return graph.op("Mul", gated, graph.floats("half", 0.5))
