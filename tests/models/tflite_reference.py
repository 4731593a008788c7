"""Three trained .tflite detectors, decoded as their makers describe it.

It uses LiteRT and OpenCV, and nothing of falconet's. Detections have the form of falconet's.
"""

import zipfile

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter

MOST = 100


class Reference:
    def __init__(self, path, coco_names, threshold):
        self.path, self.names, self.threshold = path, coco_names, threshold
        self.runtime = Interpreter(str(path))
        self.runtime.allocate_tensors()
        (self.input,) = self.runtime.get_input_details()

    def ssd(self, bgr):
        """Stretched plain bytes in; boxes, classes, scores and a count out."""
        with zipfile.ZipFile(self.path) as packed:
            names = packed.read("labelmap.txt").decode().splitlines()
        boxes, classes, scores, count = self._run(cv2.resize(bgr, (300, 300))[None, ..., ::-1])
        corners = boxes[:, [1, 0, 3, 2]] * np.tile(bgr.shape[1::-1], 2)
        rows = [row for row in range(int(count)) if scores[row] > self.threshold]
        return [_detection(names[int(classes[n])], scores[n], corners[n], bgr) for n in rows]

    def yolov5(self, bgr):
        """As YOLOv5's DetectMultiBackend: quantised input, and boxes in fractions."""
        picture, back = _letterbox(bgr)
        scale, zero_point = self.input["quantization"]
        (rows,) = self._run(np.rint(picture / scale + zero_point).astype(np.uint8))
        rows = rows[rows[:, 4] > self.threshold]
        return self._suppress(rows[:, :4], rows[:, 4:5] * rows[:, 5:], 0.45, back, bgr)

    def yolov8(self, bgr):
        picture, back = _letterbox(bgr)
        (columns,) = self._run(picture.transpose(0, 3, 1, 2))
        return self._suppress(columns[:4].T, columns[4:].T, 0.7, back, bgr)

    def _run(self, batch):
        self.runtime.set_tensor(self.input["index"], np.ascontiguousarray(batch))
        self.runtime.invoke()
        outputs = []
        for port in self.runtime.get_output_details():
            values, (scale, zero) = self.runtime.get_tensor(port["index"])[0], port["quantization"]
            outputs.append((values.astype(np.float32) - zero) * scale if scale else values)
        return outputs

    def _suppress(self, fractions, shares, overlap, back, bgr):
        scores, classes, boxes = shares.max(axis=1), shares.argmax(axis=1), fractions * 640
        boxes[:, :2] -= boxes[:, 2:] / 2
        kept = cv2.dnn.NMSBoxesBatched(boxes, scores, classes, self.threshold, overlap)
        boxes[:, 2:] += boxes[:, :2]
        return [
            _detection(self.names[classes[n]], scores[n], back(boxes[n]), bgr) for n in kept[:MOST]
        ]


def _letterbox(bgr):
    """RGB from 0 to 1, and the way from its pixels back to the picture's."""
    ratio = 640 / max(bgr.shape[:2])
    width, height = (round(side * ratio) for side in bgr.shape[1::-1])
    left, top = (640 - width) // 2, (640 - height) // 2
    canvas = np.full((640, 640, 3), 114, np.uint8)
    canvas[top : top + height, left : left + width] = cv2.resize(bgr, (width, height))
    picture = canvas[None, ..., ::-1].astype(np.float32) / 255
    return picture, lambda box: (box - (left, top, left, top)) / ratio


def _detection(label, score, corners, bgr):
    box = np.clip(corners, 0, np.tile(bgr.shape[1::-1], 2))
    return {"label": label, "score": float(score), "box": box.tolist()}
