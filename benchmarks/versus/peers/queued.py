"""The same script on OpenVINO's async queue, with the preprocessing compiled into the model."""

import threading
from typing import Any

from .capture import watch
from .details import Picture, publishers
from .detectors import DETECTORS, Array, Detector
from .job import HEIGHT, SUB_HEIGHT, SUB_WIDTH, WIDTH, Job
from .runtimes import compile_openvino, import_openvino


def with_preprocessing(path: str, detector: Detector, size: tuple[int, int] | None) -> Any:
    """With the height and width of its pictures, the model resizes them too."""
    ov = import_openvino()
    builder = ov.preprocess.PrePostProcessor(ov.Core().read_model(path))
    port = builder.input()
    port.tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    port.model().set_layout(ov.Layout("NCHW"))
    steps = port.preprocess()
    if size:
        port.tensor().set_spatial_static_shape(*size)
        steps.resize(ov.preprocess.ResizeAlgorithm.RESIZE_LINEAR)
    steps.convert_element_type(ov.Type.f32).convert_layout(ov.Layout("NCHW"))
    if detector.rgb:
        steps.reverse_channels()
    if any(detector.mean):
        steps.mean(list(detector.mean))
    steps.scale([float(value) for value in detector.scale])
    return builder.build()


def main(job: Job) -> None:
    detector, cameras = DETECTORS[job.family], publishers(job)
    resizes = job.settings["resize"] == "openvino"
    streams, threads = map(int, job.settings["streams_x_threads"].split("x"))
    size = (HEIGHT, WIDTH) if job.analysed == job.sources else (SUB_HEIGHT, SUB_WIDTH)
    model = with_preprocessing(job.model, detector, size if resizes else None)
    compiled = compile_openvino(model, streams * threads, streams)
    # A spare request keeps the streams fed while a result is published.
    queue = import_openvino().AsyncInferQueue(compiled, streams + 1)
    starting = threading.Lock()

    def finish(request: Any, about: tuple[int, int, Picture, Array]) -> None:
        outputs = [tensor.data for tensor in request.output_tensors]
        camera, frame, picture, _ = about
        cameras[camera].send(frame, detector.detections(outputs), picture)

    def analyse(camera: int, frame: int, bgr: Array, picture: Picture) -> None:
        pixels = (bgr if resizes else detector.shrink(bgr))[None]
        with starting:
            # The pixels are not copied, so they travel with the request to stay alive.
            queue.start_async(pixels, (camera, frame, picture, pixels), share_inputs=True)

    queue.set_callback(finish)
    watch(job, analyse)
    queue.wait_all()


if __name__ == "__main__":
    main(Job.given())
