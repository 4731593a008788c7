"""A Paddle model's inputs, read from its file: a predictor knows no shape until it is fed."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

from ..wire import Fields

if TYPE_CHECKING:
    from ...protocol import Message

# Field and type numbers, from framework.proto.
_PROGRAM_BLOCK, _BLOCK_VARIABLE, _BLOCK_OPERATOR = 1, 3, 4
_OPERATOR_OUTPUT, _OPERATOR_TYPE, _OUTPUT_NAME = 2, 3, 2
_VARIABLE_NAME, _VARIABLE_TYPE, _VARIABLE_IS_KEPT = 1, 2, 3
_TYPE_DENSE, _DENSE_TENSOR, _TENSOR_ELEMENT, _TENSOR_DIMENSION = 3, 1, 1, 2
_TYPES = {
    **{0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64"},
    **{20: "uint8", 21: "int8"},
}


@dataclass(frozen=True)
class Program:
    inputs: list[Message]
    has_weights: bool


def read(path: Path) -> Program:
    data = path.read_bytes()
    try:
        program = _from_json(data) if path.suffix == ".json" else _from_protobuf(data)
    except (ValueError, LookupError, TypeError):
        program = None
    if not (program and program.inputs):
        raise ValueError(f"{path} is not a Paddle inference model with inputs of numbers")
    return program


def _port(name: str, dtype: str, shape: Sequence[int]) -> Message:
    return {"name": name, "dtype": dtype, "shape": [None if n < 0 else n for n in shape]}


def _from_json(data: bytes) -> Program:
    operators = json.loads(data)["program"]["regions"][0]["blocks"][0]["ops"]
    inputs = []
    for operator in operators:
        if operator["#"].endswith(".data"):
            given = {attribute["N"]: attribute["AT"].get("D") for attribute in operator["A"]}
            inputs.append(_port(given["name"], given["dtype"], given["shape"]))
    return Program(inputs, any(operator["#"] == "p" for operator in operators))


def _from_protobuf(data: bytes) -> Program:
    block = Fields(data).children(_PROGRAM_BLOCK)[0]
    tensors, has_weights = {}, False
    for variable in block.children(_BLOCK_VARIABLE):
        for dense in variable.child(_VARIABLE_TYPE).children(_TYPE_DENSE):
            tensors[variable.text(_VARIABLE_NAME)] = dense.child(_DENSE_TENSOR)
            has_weights |= bool(variable.number(_VARIABLE_IS_KEPT))
    inputs = []
    for operator in block.children(_BLOCK_OPERATOR):
        if operator.text(_OPERATOR_TYPE) == "feed":
            name = operator.child(_OPERATOR_OUTPUT).text(_OUTPUT_NAME)
            dtype = _TYPES[tensors[name].number(_TENSOR_ELEMENT)]
            inputs.append(_port(name, dtype, tensors[name].numbers(_TENSOR_DIMENSION)))
    return Program(inputs, has_weights)
