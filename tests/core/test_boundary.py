"""A wrong argument raises, and says what was found and what was expected."""

# mypy: disable-error-code="arg-type"

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from falconet import _core
from falconet.preprocess import Frame, Preprocessor, nms, simd_target


def u8(*shape: int) -> NDArray[np.uint8]:
    return np.zeros(shape, np.uint8)


Y, U = u8(5, 7), u8(3, 4)
FRAME = Frame.i420(Y, U, U)
PREPARE = Preprocessor(4, 2)
OUT = np.zeros((1, 3, 2, 4), np.float32)
BOXES = np.zeros((2, 4))

WRONG_TYPES: dict[str, Callable[[], object]] = {
    "y: found list, expected a numpy array": lambda: Frame.i420(Y.tolist(), U, U),
    "v: found dtype int8, expected uint8": lambda: Frame.i420(Y, U, U.astype(np.int8)),
    "y: found dtype uint8, expected uint16": lambda: Frame.i444(Y, Y, Y, bit_depth=10),
    "y: found dtype >u2, expected uint16": lambda: Frame.i444(Y.astype(">u2"), Y, Y, bit_depth=9),
    "rotation: found 90.0, expected an integer": lambda: Frame.gray(Y, rotation=90.0),
    "mean: found dtype <U3, expected real numbers": lambda: Preprocessor(4, 4, mean="abc"),
    "frame: found ndarray, expected a Frame": lambda: PREPARE(Y),
    "out: found dtype float64, expected float32": lambda: PREPARE(FRAME, OUT.astype(float)),
    "classes: found dtype float64, expected integers": lambda: nms(BOXES, [1, 2], 0.5, [0.5, 1]),
    "boxes: found [[1], [2, 3]], expected real numbers": lambda: nms([[1], [2, 3]], [1, 2], 0.5),
}

WRONG_VALUES: dict[str, Callable[[], object]] = {
    "u: found shape (2, 3), expected (3, 4)": lambda: Frame.i420(Y, u8(2, 3), U),
    "u: found shape (3, 4), expected (5, 4)": lambda: Frame.i422(Y, U, U),
    "uv: found shape (3, 4), expected (3, 4, 2) or (3, 8)": lambda: Frame.nv12(Y, U),
    "data: found shape (5, 7), expected (h, w, 3)": lambda: Frame.bgr(Y),
    "data: found shape (2, 2, 4), expected (h, w, 3)": lambda: Frame.rgb(u8(2, 2, 4)),
    "data: found shape (), expected (h, w)": lambda: Frame.gray(u8()),
    "data: found shape (5, 7), expected (h, w, 2) or (h, 2w)": lambda: Frame.yuyv(Y),
    "YUYV width: found 3, expected an even": lambda: Frame.yuyv(u8(2, 3, 2)),
    "data: found shape (0, 4), expected 1 to 32768": lambda: Frame.gray(u8(0, 4)),
    "data: found shape (1, 32769), expected 1 to 32768": lambda: Frame.gray(u8(1, 32769)),
    "data: found strides (7, 2), expected 1 on axis 1": lambda: Frame.gray(Y[:, ::2]),
    "data: found strides (6, 3, -1), expected 1": lambda: Frame.rgb(u8(2, 2, 3)[..., ::-1]),
    "data: found strides (8, 4, 1), expected 3": lambda: Frame.rgb(u8(2, 2, 4)[..., :3]),
    "rotation: found 45, expected 0, 90, 180 or 270": lambda: Frame.gray(Y, rotation=45),
    "bit_depth: found 7, expected 8 to 16": lambda: Frame.i420(Y, U, U, bit_depth=7),
    "matrix: found 'pal', expected one of bt601,": lambda: Frame.i420(Y, U, U, matrix="pal"),
    "output size: found 0x4, expected 1 to 8192": lambda: Preprocessor(0, 4),
    "output size: found 4x8193, expected 1 to 8192": lambda: Preprocessor(4, 8193),
    "width: found 4294967300, expected": lambda: Preprocessor(2**32 + 4, 4),
    "fit: found 'fill', expected one of stretch,": lambda: Preprocessor(4, 4, fit="fill"),
    "dtype: found 'int8', expected one of float32,": lambda: Preprocessor(4, 4, dtype=np.int8),
    "std: found 0, expected": lambda: Preprocessor(4, 4, std=(1, 0, 1)),
    "mean: found nan, expected": lambda: Preprocessor(4, 4, mean=np.nan),
    "mean: found (1, 2), expected one number or three": lambda: Preprocessor(4, 4, mean=(1, 2)),
    "std: found (1, 2, 3), expected one": lambda: Preprocessor(4, 4, order="gray", std=(1, 2, 3)),
    "pad: found 256, expected 0 to 255": lambda: Preprocessor(4, 4, pad=256),
    "crop_fraction: found 1.5, expected": lambda: Preprocessor(4, 4, crop_fraction=1.5),
    "expected at most 65504 for float16": lambda: Preprocessor(4, 4, dtype="float16", std=1e-3),
    "out: found shape (1, 3, 4, 2), expected (1, 3, 2, 4) or (3, 2, 4)": lambda: PREPARE(
        FRAME, OUT.reshape(1, 3, 4, 2)
    ),
    "expected a C-contiguous array": lambda: PREPARE(FRAME, OUT[:, ::-1]),
    "out: found a read-only array": lambda: PREPARE(FRAME, np.broadcast_to(OUT, OUT.shape)),
    "out: found a misaligned": lambda: PREPARE(FRAME, u8(97)[1:].view("f4").reshape(OUT.shape)),
    "overlaps plane 0": lambda: PREPARE(Frame.gray(OUT.view(np.uint8)[0, 2, ::-1]), OUT),
    "crop: found (1, 2, 3), expected x1, y1, x2, y2": lambda: PREPARE(FRAME, crop=(1, 2, 3)),
    "crop: found (3, 0, 1, 2), expected x1 < x2": lambda: PREPARE(FRAME, crop=(3, 0, 1, 2)),
    "inside the 7x5 frame": lambda: PREPARE.placement(FRAME, (7, 0, 9, 2)),
    "crop: found (0, nan, 1, 2)": lambda: PREPARE(FRAME, crop=(0, np.nan, 1, 2)),
    "boxes: found shape (4,), expected (N, 4)": lambda: PREPARE.placement(FRAME).to_source(u8(4)),
    "scores: found shape (1,), expected (2,)": lambda: nms(BOXES, [1], 0.5),
    "classes: found shape (1,), expected (2,)": lambda: nms(BOXES, [1, 2], 0.5, [0]),
    "iou: found nan, expected 0 to 1": lambda: nms(BOXES, [1, 2], np.nan),
    "limit: found -1, expected 0 or more": lambda: nms(BOXES, [1, 2], 0.5, limit=-1),
    "SIMD target: found 'mmx', expected one of": lambda: _core.force_simd_target("mmx"),
}


@pytest.mark.parametrize("message", WRONG_TYPES)
def test_wrong_type(message: str) -> None:
    with pytest.raises(TypeError, match=re.escape(message)):
        WRONG_TYPES[message]()


@pytest.mark.parametrize("message", WRONG_VALUES)
def test_wrong_value(message: str) -> None:
    with pytest.raises(ValueError, match=re.escape(message)):
        WRONG_VALUES[message]()


def test_one_slot_of_a_batch_is_filled_and_returned() -> None:
    batch = np.zeros((3, 3, 2, 4), np.float32)
    slot = batch[1]
    assert PREPARE(Frame.gray(Y + 9), out=slot) is slot
    assert batch.mean(axis=(1, 2, 3)).tolist() == [0, 9, 0]


@pytest.mark.parametrize(
    ("options", "shape", "dtype"),
    [
        ({}, (1, 3, 2, 4), np.float32),
        ({"layout": "nhwc", "dtype": np.uint8}, (1, 2, 4, 3), np.uint8),
        ({"order": "gray", "dtype": "float16"}, (1, 1, 2, 4), np.float16),
    ],
)
def test_attributes_describe_the_output(
    options: dict[str, Any], shape: tuple[int, ...], dtype: Any
) -> None:
    prepare = Preprocessor(width=4, height=2, **options)
    out = prepare(FRAME)
    assert (prepare.width, prepare.height) == (4, 2)
    assert (prepare.shape, prepare.dtype) == (out.shape, out.dtype) == (shape, dtype)


def test_the_largest_frame_is_accepted() -> None:
    row = np.repeat(np.array([10, 20, 30, 40], np.uint8), 8192)
    frame = Frame.gray(np.broadcast_to(row, (32768, 32768)))
    assert PREPARE(frame)[0, 0].tolist() == [[10, 20, 30, 40]] * 2


def test_the_best_target_is_the_default() -> None:
    assert simd_target() == _core.simd_targets()[0]
    assert _core.simd_targets()[-1] == "portable"
