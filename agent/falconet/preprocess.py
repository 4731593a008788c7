"""From a decoder's planes to a model's input in one pass, and from its boxes back to the frame.

This is the typed interface to the C++ core, which checks every array and works without the GIL.
"""

from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from falconet import _core
from falconet._core import Placement

__all__ = ["Frame", "Placement", "Preprocessor", "best_classes", "crop_size", "nms", "simd_target"]

Plane: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Literal["bt601", "bt709", "bt2020"]


class Frame:
    """One picture, as views of its planes: they are kept alive, and never copied or written.

    Rows may have any stride. `rotation` is the degrees counter-clockwise that turn the stored
    picture upright, as `np.rot90`. A `bit_depth` of 9 to 16 takes uint16 planes with the value in
    the low bits. Chroma planes of half size are rounded up.
    """

    __slots__ = ("_native",)

    def __init__(self, native: _core.Frame) -> None:
        self._native = native

    @classmethod
    def i420(
        cls,
        y: Plane,
        u: Plane,
        v: Plane,
        *,
        matrix: Matrix = "bt601",
        full_range: bool = False,
        bit_depth: int = 8,
        rotation: int = 0,
    ) -> Self:
        """Planar YUV with chroma of half the width and half the height."""
        planes = {"y": y, "u": u, "v": v}
        return cls(_core.Frame("i420", planes, matrix, full_range, bit_depth, rotation))

    @classmethod
    def i422(
        cls,
        y: Plane,
        u: Plane,
        v: Plane,
        *,
        matrix: Matrix = "bt601",
        full_range: bool = False,
        bit_depth: int = 8,
        rotation: int = 0,
    ) -> Self:
        """Planar YUV with chroma of half the width."""
        planes = {"y": y, "u": u, "v": v}
        return cls(_core.Frame("i422", planes, matrix, full_range, bit_depth, rotation))

    @classmethod
    def i444(
        cls,
        y: Plane,
        u: Plane,
        v: Plane,
        *,
        matrix: Matrix = "bt601",
        full_range: bool = False,
        bit_depth: int = 8,
        rotation: int = 0,
    ) -> Self:
        """Planar YUV with chroma of full size."""
        planes = {"y": y, "u": u, "v": v}
        return cls(_core.Frame("i444", planes, matrix, full_range, bit_depth, rotation))

    @classmethod
    def nv12(
        cls,
        y: Plane,
        uv: Plane,
        *,
        matrix: Matrix = "bt601",
        full_range: bool = False,
        rotation: int = 0,
    ) -> Self:
        """Luma, and half-size chroma in pairs: (h, w, 2) or (h, 2w)."""
        return cls(_core.Frame("nv12", {"y": y, "uv": uv}, matrix, full_range, 8, rotation))

    @classmethod
    def yuyv(
        cls, data: Plane, *, matrix: Matrix = "bt601", full_range: bool = False, rotation: int = 0
    ) -> Self:
        """Packed 4:2:2 of an even width: (h, w, 2) or (h, 2w)."""
        return cls(_core.Frame("yuyv", {"data": data}, matrix, full_range, 8, rotation))

    @classmethod
    def bgr(cls, data: Plane, *, rotation: int = 0) -> Self:
        """Packed (h, w, 3), in OpenCV's order."""
        return cls(_core.Frame("bgr", {"data": data}, "bt601", True, 8, rotation))

    @classmethod
    def rgb(cls, data: Plane, *, rotation: int = 0) -> Self:
        """Packed (h, w, 3)."""
        return cls(_core.Frame("rgb", {"data": data}, "bt601", True, 8, rotation))

    @classmethod
    def gray(cls, data: Plane, *, full_range: bool = True, rotation: int = 0) -> Self:
        """One (h, w) plane of luma."""
        return cls(_core.Frame("gray", {"data": data}, "bt601", full_range, 8, rotation))

    @property
    def width(self) -> int:
        """In pixels of the upright picture."""
        return self._native.width

    @property
    def height(self) -> int:
        """In pixels of the upright picture."""
        return self._native.height

    @property
    def pixel_aspect(self) -> float:
        """The width of a pixel of the upright picture over its height."""
        return self._native.pixel_aspect

    @property
    def resolution(self) -> tuple[int, int]:
        """The width and height of the planes, turned upright. `with_size` does not change it."""
        return self._native.resolution

    def with_size(self, width: int, height: int) -> Self:
        """The same planes, standing for an upright picture of this size, of any shape.

        Crops and boxes are then in pixels of that picture. Those are square, whatever the pixel
        aspect was; if they are not, call `with_pixel_aspect` afterwards.
        """
        return type(self)(self._native.with_size(width, height))

    def with_pixel_aspect(self, pixel_aspect: float) -> Self:
        """The same planes, with pixels that are not square: 2 for a half-width stream.

        A `Preprocessor` then keeps the true shape. Crops and boxes stay in the frame's own pixels.
        """
        return type(self)(self._native.with_pixel_aspect(pixel_aspect))

    def rotated(self, degrees: int) -> Self:
        """The same planes, turned a further 0, 90, 180 or 270 degrees counter-clockwise."""
        return type(self)(self._native.rotated(degrees))

    def __repr__(self) -> str:
        return f"<Frame {self.width}x{self.height}>"


class Preprocessor:
    """Crops, resizes, converts and normalises frames of any size. Threads may share one.

    The output is `(pixel - mean) / std` on pixels of 0 to 255. `pad` is such a pixel. Each of the
    three is one number, or one for each channel in the output's order.
    """

    __slots__ = ("_dtype", "_height", "_native", "_shape", "_width")

    def __init__(
        self,
        width: int,
        height: int,
        *,
        fit: Literal["stretch", "letterbox", "crop", "height"] = "stretch",
        pad: ArrayLike = 114,
        order: Literal["rgb", "bgr", "gray"] = "rgb",
        layout: Literal["nchw", "nhwc"] = "nchw",
        dtype: DTypeLike = "float32",
        mean: ArrayLike = (0, 0, 0),
        std: ArrayLike = (1, 1, 1),
        align: Literal["center", "top-left"] = "center",
        crop_fraction: float = 1.0,
    ) -> None:
        self._native = _core.Preprocessor(
            width=width,
            height=height,
            fit=fit,
            pad=pad,
            order=order,
            layout=layout,
            dtype=dtype if isinstance(dtype, str) else str(np.dtype(dtype)),
            mean=mean,
            std=std,
            align=align,
            crop_fraction=crop_fraction,
        )
        # These are read often, and a call into the core is slow with cold caches.
        native = self._native
        self._width, self._height = native.width, native.height
        self._shape, self._dtype = native.shape, native.dtype

    @property
    def width(self) -> int:
        return self._width

    @property
    def height(self) -> int:
        return self._height

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The shape of the output, with its batch dimension of 1."""
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    def __call__(
        self, frame: Frame, out: NDArray[Any] | None = None, crop: ArrayLike | None = None
    ) -> NDArray[Any]:
        """Fill `out`, or a new array, and return it.

        `crop` is x1, y1, x2, y2 in upright frame pixels, and is clipped to the frame. Or it is
        the (4, 2) corners of a convex shape, which is straightened: those that become the top-left,
        top-right, bottom-right and bottom-left. Beyond the frame, its edge is then repeated.
        """
        if out is None:
            out = np.empty(self.shape, self.dtype)
        self._native.run(_unwrap(frame), out, crop)
        return out

    def placement(self, frame: Frame, crop: ArrayLike | None = None) -> Placement:
        """Where a call with the same arguments puts the picture. It does not hold the frame."""
        return self._native.placement(_unwrap(frame), crop)


def crop_size(frame: Frame, crop: ArrayLike | None = None) -> tuple[float, float]:
    """The width and height of a crop, clipped or straightened, before it is fitted.

    They are in square pixels, each as large as the shorter side of the frame's own.
    """
    return _core.crop_size(_unwrap(frame), crop)


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou: float,
    classes: ArrayLike | None = None,
    limit: int | None = None,
) -> NDArray[np.int64]:
    """Indices of the (N, 4) boxes that overlap no better kept box by more than `iou`, best first.

    With `classes`, a box only suppresses its own class. A NaN score or a coordinate that is not
    finite drops its candidate.
    """
    return _core.nms(boxes, scores, iou, classes, limit)


def best_classes(
    scores: ArrayLike, width: int, height: int, layout: Literal["nchw", "nhwc"] = "nchw"
) -> NDArray[np.int32]:
    """The argmax at each pixel, as if the scores were first resized bilinearly to this size.

    They are (classes, h, w), or (h, w, classes) for "nhwc". Ties go to the lower class.
    """
    return _core.best_classes(scores, width, height, layout)


def simd_target() -> str:
    """The kernels in use: "avx512", "avx2", "neon" or "portable"."""
    return _core.simd_target()


def _unwrap(frame: Frame) -> _core.Frame:
    if not isinstance(frame, Frame):
        raise TypeError(f"frame: found {type(frame).__name__}, expected a Frame")
    return frame._native
