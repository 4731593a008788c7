"""The families by name, and the matching of a model to one."""

from typing import Any

from falconet.errors import UnusableModelError
from falconet.models.families.base import Family, Fit, Probe
from falconet.models.families.classifier import Classifier
from falconet.models.families.detr import Detr
from falconet.models.families.end2end import EndToEnd
from falconet.models.families.fastestdet import FastestDet
from falconet.models.families.paddle import PaddleDetection
from falconet.models.families.picodet import PicoDet
from falconet.models.families.rtdetr import RtDetr
from falconet.models.families.ssd import Ssd
from falconet.models.families.yolo_pose import YoloPose
from falconet.models.families.yolo_seg import YoloSeg
from falconet.models.families.yolov5 import YoloV5
from falconet.models.families.yolov8 import YoloV8
from falconet.models.families.yolox import YoloX
from falconet.models.families.yunet import YuNet
from falconet.models.ports import EXPECTED, Inputs, describe

FAMILIES: dict[str, type[Family[Any, Any]]] = {
    "classifier": Classifier,
    "detr": Detr,
    "end2end": EndToEnd,
    "fastestdet": FastestDet,
    "paddle": PaddleDetection,
    "picodet": PicoDet,
    "rtdetr": RtDetr,
    "ssd": Ssd,
    "yolo_pose": YoloPose,
    "yolo_seg": YoloSeg,
    "yolov5": YoloV5,
    "yolov8": YoloV8,
    "yolox": YoloX,
    "yunet": YuNet,
}

# On shapes alone these go before the rest, so that a new family cannot unsettle a working config.
ESTABLISHED = ("classifier", "detr", "fastestdet", "picodet")


def candidates(inputs: Inputs, asked: str | None) -> list[str]:
    """The families that can feed such a model."""
    names = [name for name, family in FAMILIES.items() if inputs.takes in family.takes]
    if asked in names or (asked is None and names):
        return names
    wanted = FAMILIES[asked].takes[0] if asked else "picture"
    raise UnusableModelError(f"the model's inputs are {inputs}; expected {EXPECTED[wanted]}")


def identify(asked: str | None, probe: Probe) -> str:
    fits = {name: FAMILIES[name].fit(probe) for name in candidates(probe.inputs, asked)}
    able = [name for name, fit in fits.items() if fit]
    if asked in able:
        return asked
    top = max(Fit.SHAPES, *fits.values())
    best = [name for name in able if fits[name] == top]
    if top == Fit.SHAPES:
        best = [name for name in best if name in ESTABLISHED] or best
    if asked is None and len(best) == 1:
        return best[0]
    width, height = probe.size
    fed = {"picture": f"a {width}x{height} picture", "text": f"{width} tokens", "tensors": "zeros"}
    found = f"for {fed[probe.inputs.takes]} the model gives {describe(probe.shapes)}"
    if asked is None:
        choices = "; ".join(
            f"{name} expects {FAMILIES[name].expects}" for name in best or able or fits
        )
        raise UnusableModelError(
            f"cannot tell the model's family: {found}; name one with `family`: {choices}"
        )
    hint = f"; it does fit {' and '.join(best or able)}" if able else ""
    raise UnusableModelError(f"family {asked} expects {FAMILIES[asked].expects}, but {found}{hint}")
