"""YOLOs that list their own detections: YOLOv10, YOLO26, and exports with NMS inside."""

from falconet.models.families import ultralytics
from falconet.models.families.base import Fit, Outputs, Probe
from falconet.models.families.detector import Candidates
from falconet.models.families.yolo import ANCHORS, Head, Yolo, strides_of


class EndToEnd(Yolo):
    expects = "one output [1,N,6] or [N,6]: x1, y1, x2, y2, score, class"
    overlap = Head.LISTED.overlap
    batches = False  # with [N,6], one detection would look like a batch of one

    @classmethod
    def fit(cls, probe: Probe) -> Fit:
        match list(probe.shapes.values()):
            case [(1, rows, 6)] | [(rows, 6)] if not probe.inputs.others:
                rtdetr = ultralytics.is_rtdetr(probe.card)
            case _:
                return Fit.NO
        if rtdetr:
            return Fit.NO
        # A YOLOX or YOLOv5 of one class has six columns too.
        if strides_of(rows, probe.size) or strides_of(rows / ANCHORS, probe.size):
            return Fit.IF_NAMED
        detects = ultralytics.task(probe.card) == "detect" and rtdetr is False
        return Fit.DECLARED if detects or probe.card.model_type == "yolov10" else Fit.SHAPES

    def candidates(self, outputs: Outputs, width: int, height: int) -> Candidates:
        (output,) = outputs.values()
        return self.pick(Head.LISTED, output.reshape(-1, 6), width, height)
