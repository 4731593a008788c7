"""A camera with a substream on the page, in real Chromium. A square is red in the substream, and an
equally bright green in the main stream."""

import time

import pytest

from rig import eventually, graphs, stream_pairs
from rig.web_clients import HttpClient

MAIN_SIZE, SQUEEZED_SIZE = (1280, 720), (448, 400)
SQUARE_COLOUR = """canvas => {
    const copy = new OffscreenCanvas(1, 1).getContext('2d');
    copy.drawImage(canvas, -canvas.width / 2, -canvas.height / 2);
    return [...copy.getImageData(0, 0, 1, 1).data];
}"""


@pytest.mark.long
def test_only_a_large_picture_comes_from_the_main_stream(start, browse, blobs, rtsp, own, tmp_path):
    def publish(path, size, colour, began):
        picture = stream_pairs.scene(0)
        picture[105:165, 210:270] = colour
        clip = stream_pairs.write_stream(
            tmp_path / f"{path}.mp4", size, view=lambda _: picture, seconds=1
        )
        return own(rtsp.publish(clip, path, began))

    began = time.time()
    main = publish("cam", MAIN_SIZE, (60, 200, 100), began)
    publish("cam2", SQUEEZED_SIZE, (255, 100, 100), began)
    camera = {"url": rtsp.url(), "substream": rtsp.url("cam2"), "fps": 5, "timeout": 2}
    agent = start(cameras={"cam": camera}, models={"blobs": blobs}, http={"listen": 0})
    page = browse(HttpClient.of(agent).url)
    canvas = page.locator("canvas").first

    def shows(colour, window_width):
        def is_shown():
            levels, box = canvas.evaluate(SQUARE_COLOUR), canvas.bounding_box()
            has_shape = box["width"] / box["height"] == pytest.approx(16 / 9, rel=0.02)
            return has_shape and levels[graphs.COLOURS.index(colour)] > 180

        page.set_viewport_size({"width": window_width, "height": 1000})
        eventually(is_shown, 60)

    shows("green", 1600)
    shows("red", 500)
    shows("green", 1600)
    main.stop()
    shows("red", 1600)
