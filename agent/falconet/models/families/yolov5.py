"""YOLOv5: three anchors for each cell, already decoded to pixels."""

from falconet.models.families.base import Fit, Outputs, Probe
from falconet.models.families.detector import Candidates
from falconet.models.families.yolo import Head, Yolo


def _main(probe: Probe) -> tuple[int, ...] | None:
    """Older exports add the raw grids, of five dimensions each."""
    match [shape for shape in probe.shapes.values() if len(shape) != 5]:
        case [(1, _, columns) as shape] if columns > 5:
            return shape
    return None


class YoloV5(Yolo):
    expects = f"one output {Head.ANCHORED.value}"
    overlap = Head.ANCHORED.overlap

    @classmethod
    def fit(cls, probe: Probe) -> Fit:
        if not (shape := _main(probe)):
            return Fit.NO
        # Named, it also reads models with other anchors or grids.
        return Fit.SHAPES if Head.of(shape, probe.size) is Head.ANCHORED else Fit.IF_NAMED

    @classmethod
    def count_classes(cls, probe: Probe) -> int | None:
        shape = _main(probe)
        return Head.ANCHORED.spare(shape) if shape else None

    def candidates(self, outputs: Outputs, width: int, height: int) -> Candidates:
        (output,) = (output for output in outputs.values() if output.ndim == 3)
        return self.pick(Head.ANCHORED, output[0], width, height)
