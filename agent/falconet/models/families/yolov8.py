"""YOLOv8, and what shares its head: YOLOv5u, YOLOv9, YOLO11, YOLO12, and YOLO26 with NMS."""

from falconet.models.families import ultralytics
from falconet.models.families.base import Fit, Outputs, Probe
from falconet.models.families.detector import Candidates
from falconet.models.families.yolo import Head, Yolo


class YoloV8(Yolo):
    expects = f"one output {Head.COLUMNS.value}"
    overlap = Head.COLUMNS.overlap

    @classmethod
    def fit(cls, probe: Probe) -> Fit:
        # Pose and oriented boxes have the same layout, with rows that are not class scores.
        task = ultralytics.task(probe.card)
        if not cls.count_classes(probe) or task not in (None, "detect"):
            return Fit.NO
        return Fit.DECLARED if task else Fit.SHAPES

    @classmethod
    def count_classes(cls, probe: Probe) -> int | None:
        match list(probe.shapes.values()):
            case [shape] if Head.of(shape, probe.size) is Head.COLUMNS:
                return Head.COLUMNS.spare(shape)
        return None

    def candidates(self, outputs: Outputs, width: int, height: int) -> Candidates:
        (output,) = outputs.values()
        return self.pick(Head.COLUMNS, output[0], width, height)
