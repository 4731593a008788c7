"""Removes the channel shuffles of ShuffleNetV2, as FastestDet exports them.

Each block splits its input into even and odd channels with Reshape, Transpose, Reshape and Gather.
The CPU plugin keeps channels last, so it converts the tensor to channels first for that, and back.

Every such channel comes from a convolution, and is passed along until one later block uses it. So
each convolution's filters are sorted by the block that uses them. Its output is split once, and
each block joins its pieces. No arithmetic changes.
"""

from __future__ import annotations

from itertools import groupby
from typing import Any, List, Tuple

import numpy as np

MAX_VALUES = 1 << 24  # of a shuffled tensor; each gets a number to follow it through the shuffle

_Channels = List[Tuple[Any, int]]
"""For each channel of a tensor: the node that computed it, and its place in that node's output."""


def without_shuffles(model: Any) -> Any:
    """A copy that gives the same outputs, or the model itself if there is nothing to gain."""
    if model.is_dynamic() or not _count(model, "Gather"):
        return model
    from openvino import opset13 as ops

    copy = model.clone()
    gathered: dict[Any, _Channels] = {}
    for node in copy.get_ordered_ops():
        if channels := _shuffled_channels(node, gathered):
            gathered[node] = channels
    used = {node: channels for node, channels in gathered.items() if not _is_passed_on(node)}
    runs = {node: _runs(channels) for node, channels in used.items()}
    pieces: dict[Any, list[tuple[int, ...]]] = {}
    for source, places in (run for each in runs.values() for run in each):
        pieces.setdefault(source, []).append(places)
    if not pieces or not all(map(_is_convolution, pieces)):
        return model

    # The old nodes stay as they are, so whatever else reads them still gets the right values.
    splits = {source: _sorted_and_split(ops, source, each) for source, each in pieces.items()}
    for node, each in runs.items():
        parts = [splits[source].output(pieces[source].index(places)) for source, places in each]
        joined = ops.concat(parts, 1).output(0)
        for reader in node.output(0).get_target_inputs():
            reader.replace_source_output(joined)
    copy.validate_nodes_and_infer_types()
    computes_twice = _count(copy, "Convolution") > _count(model, "Convolution")
    return model if computes_twice else copy


def _count(model: Any, kind: str) -> int:
    return sum(node.get_type_name() == kind for node in model.get_ops())


def _chain(node: Any, *kinds: str) -> list[Any] | None:
    """The node and those before it, each through its first input, if they are of these kinds."""
    nodes: list[Any] = []
    for kind in kinds:
        nodes.append(_source(nodes[-1]) if nodes else node)
        if nodes[-1].get_type_name() != kind:
            return None
    return nodes


def _source(node: Any, port: int = 0) -> Any:
    return node.input_value(port).get_node()


def _shape(output: Any) -> tuple[int, ...]:
    shape = output.get_partial_shape()
    return tuple(shape.to_shape()) if shape.is_static else ()


def _readers(node: Any) -> list[Any]:
    return [reader.get_node() for reader in node.output(0).get_target_inputs()]


def _shuffled_channels(node: Any, known: dict[Any, _Channels]) -> _Channels | None:
    """None unless the node is the end of a shuffle that only picks whole channels."""
    if not (nodes := _chain(node, "Gather", "Reshape", "Transpose", "Reshape")):
        return None
    gather, second, transpose, first = nodes
    settings = _source(transpose, 1), _source(gather, 1), _source(gather, 2)
    if any(each.get_type_name() != "Constant" for each in settings):
        return None
    order, index, axis = (each.get_data() for each in settings)
    given = first.input_value(0)
    shape, *steps = map(_shape, (given, first.output(0), second.output(0), gather.output(0)))
    if len(shape) != 4 or not 0 < np.prod(shape) <= MAX_VALUES or not all(steps):
        return None
    if any(reader.get_type_name() == "Result" for reader in _readers(gather)):
        return None
    numbers = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    try:
        moved = numbers.reshape(steps[0]).transpose(order).reshape(steps[1])
        taken = moved.take(index, axis.item()).reshape(steps[2])
        places = taken[0, :, 0, 0] // (shape[2] * shape[3])
        picks_channels = np.array_equal(taken, numbers[:, places])
    except (ValueError, IndexError):
        return None
    if not picks_channels or gather.get_attributes().get("batch_dims"):
        return None
    channels = _channels_of(given, known)
    return [channels[place] for place in places]


def _channels_of(output: Any, known: dict[Any, _Channels]) -> _Channels:
    node = output.get_node()
    if node in known:
        return known[node]
    if node.get_type_name() == "Concat" and node.get_attributes()["axis"] in (1, -3):
        return [channel for part in node.input_values() for channel in _channels_of(part, known)]
    return [(node, place) for place in range(output.get_partial_shape()[1].get_length())]


def _is_passed_on(gather: Any) -> bool:
    """Whether it only goes into the next shuffle."""
    return all(
        reader.get_type_name() == "Concat"
        and all(later.get_type_name() == "Reshape" for later in _readers(reader))
        for reader in _readers(gather)
    )


def _runs(channels: _Channels) -> list[tuple[Any, tuple[int, ...]]]:
    return [
        (source, tuple(place for _, place in run))
        for source, run in groupby(channels, lambda channel: channel[0])
    ]


def _is_convolution(source: Any) -> bool:
    """With constant weights, a constant bias for each channel, and ReLU."""
    if not (nodes := _chain(source, "Relu", "Add", "Convolution")):
        return False
    _, add, convolution = nodes
    shape = _shape(convolution.output(0))
    return (
        len(shape) == 4
        and _shape(add.input_value(1)) == (1, shape[1], 1, 1)
        and _bias(add).get_type_name() == _source(convolution, 1).get_type_name() == "Constant"
    )


def _bias(add: Any) -> Any:
    """The ONNX reader reshapes it, with a shape that depends on the convolution."""
    bias = _source(add, 1)
    return _source(bias) if bias.get_type_name() == "Reshape" else bias


def _sorted_and_split(ops: Any, relu: Any, pieces: list[tuple[int, ...]]) -> Any:
    add = _source(relu)
    convolution = _source(add)
    order = np.concatenate(pieces)
    weights = ops.gather(convolution.input_value(1), order, 0)
    bias = ops.gather(ops.reshape(_bias(add), [1, -1, 1, 1], False), order, 1)
    computed = ops.convolution(convolution.input_value(0), weights, **convolution.get_attributes())
    return ops.variadic_split(ops.relu(ops.add(computed, bias)), 1, list(map(len, pieces)))
