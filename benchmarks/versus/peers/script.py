"""A typical script: cv2.VideoCapture, numpy, onnxruntime and paho."""

from .capture import watch
from .details import Picture, publishers
from .detectors import DETECTORS, Array
from .job import Job
from .runtimes import on_onnxruntime


def main(job: Job) -> None:
    detector, cameras = DETECTORS[job.family], publishers(job)
    infer = on_onnxruntime(job.model, job.settings["threads"], job.settings["spin"])

    def analyse(camera: int, frame: int, bgr: Array, picture: Picture) -> None:
        outputs = infer(detector.tensor(detector.shrink(bgr)))
        cameras[camera].send(frame, detector.detections(outputs), picture)

    watch(job, analyse)


if __name__ == "__main__":
    main(Job.given())
