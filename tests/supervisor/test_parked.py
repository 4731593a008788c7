"""A parked vehicle is one visit, in the running service."""

import time

import cv2
import pytest

from rig import eventually, media


def events_of(heard):
    return list({event["seq"]: event for event in heard.all("events/cam")}.values())


def zone_of(heard, name="bay"):
    return ((heard.all("occupancy/cam") or [""])[-1] or {"zones": {}})["zones"].get(name)


@pytest.mark.long
def test_a_real_bus_enters_once(start, heard, operator, rtsp, own, data, tmp_path):
    photo = cv2.imread(str(data / "coco/val2017/000000568290.jpg"))[:416, :, ::-1].copy()
    clip = media.write_video(tmp_path / "bus.mp4", [photo] * 20, rate=5, options={"g": "5"})
    source = own(rtsp.publish(clip))
    bay = {"points": [[0.2, 0.5], [0.9, 0.5], [0.9, 0.9], [0.2, 0.9]], "labels": "bus"}
    model = {"source": data / "models/yolox_nano.onnx", "labels": data / "models/coco80.txt"}
    camera = {"url": rtsp.url(), "fps": 2, "zones": {"bay": bay | {"grace": 120}}}
    agent = start(models={"m": model}, cameras={"cam": camera}, remote={"enabled": True})

    def watch():
        heard.more("results/cam/m", 6)
        assert zone_of(heard) == {"total": 1, "labels": {"bus": 1}}

    heard.wait("events/cam")
    source.stop()
    time.sleep(3)
    source = own(rtsp.publish(clip))
    watch()
    for seconds in (2, 3):
        operator.apply({"cameras": {"cam": {"zones": {"bay": {"dwell_after": seconds}}}}})
        watch()
    for end in ("terminate", "kill"):
        getattr(agent.process, end)()
        agent = own(agent.again())
        watch()
    assert [event["type"] for event in events_of(heard)] == ["entered", "dwelling"]
