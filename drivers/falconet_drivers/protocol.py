"""What the agent and a worker say to each other.

Messages are JSON objects behind a four-byte length, on a socket of their own: vendors print to
stdout. The worker answers each request once, in order. Tensors never cross the socket; a message
only says where in a slot of shared memory they lie.

    probe                                                    ->  version, formats, devices
    load: model, path, format, device, options, size, hash,
          cache, streams, threads, batch                     ->  inputs: [spec], version, streams
    infer: model, slot, inputs: [tensor]                     ->  outputs: [tensor], seconds
    unload: model                                            ->  nothing
    any                                                      ->  error, device: "lost" or "fault"

The first word is the request's `op`. `model` is a number that the agent chooses.
A spec has `name`, `dtype` and `shape`, with null for a free dimension; a tensor adds `offset`.
The spec of a quantised input adds `quantization`. Quantised outputs come dequantised, in float32.
After a load with `keep_integers`, they stay integers, and their tensors add `quantization`.
"""

from __future__ import annotations

import json
import struct
from typing import IO, Any, Dict

Message = Dict[str, Any]

HEADER = struct.Struct("<I")
MAX_MESSAGE_BYTES = 1 << 20


class ProtocolError(Exception):
    """The other side sent something that is not a message of this protocol."""


def encode(message: Message) -> bytes:
    body = json.dumps(message).encode()
    return HEADER.pack(len(body)) + body


def receive(stream: IO[bytes]) -> Message | None:
    """None when the other side has closed."""
    header = stream.read(HEADER.size)
    return decode(stream.read(body_length(header))) if len(header) == HEADER.size else None


def body_length(header: bytes) -> int:
    length: int = HEADER.unpack(header)[0]
    if length > MAX_MESSAGE_BYTES:
        raise ProtocolError(f"a message of {length} bytes is over the limit of {MAX_MESSAGE_BYTES}")
    return length


def decode(body: bytes) -> Message:
    try:
        message = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"a message is not JSON: {error}") from None
    if not isinstance(message, dict):
        raise ProtocolError("a message is not a JSON object")
    return message
