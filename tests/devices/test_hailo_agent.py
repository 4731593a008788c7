"""Hailo cards through the commands and the running agent, on the stand-in HailoRT."""

import json

import pytest

from rig import eventually, graphs
from rig.agents import falconet, json_lines, write_config
from stand_ins.hailos import Hailos, colour_hef, yolox_hef

pytestmark = pytest.mark.extended

RESULTS = "results/cam/m"


@pytest.fixture
def hailos(own, tmp_path):
    return own(Hailos(tmp_path))


def test_a_trained_detector_needs_only_its_file(hailos, data, tmp_path):
    card = hailos.plug("01:00.0")
    models = {"m": {"source": yolox_hef(tmp_path, data / "models/yolox_nano.onnx")}}
    config = write_config(
        tmp_path, models, {"cam": {"url": data / "coco/val2017/000000397133.jpg"}}
    )
    done = falconet("run", "-c", config, "--once", "--jsonl", "-", env=hailos.env)
    (result,) = json_lines(done.stdout)
    assert (result["device"], result["backend"]) == (card, "hailo")
    # COCO's own annotations of this 640x427 picture.
    for label, box in (("person", [389, 70, 498, 348]), ("bowl", [31, 344, 99, 385])):
        boxes = [found["box"] for found in result["detections"] if found["label"] == label]
        assert pytest.approx(box, abs=15) in boxes


def test_a_pool_survives_a_lost_card_and_takes_it_back(start, heard, hailos, tmp_path):
    first, second = hailos.plug("01:00.0"), hailos.plug("02:00.0", "hailo8")
    model = {"source": colour_hef(tmp_path), "labels": graphs.COLOURS, "devices": ["hailo"]}
    start(models={"m": model}, env=hailos.env)

    eventually(lambda: sorted(heard.serving()) == [first, second])
    hailos.unplug(first)
    eventually(lambda: sorted(heard.serving()) == [second])
    assert heard.more(RESULTS, 5)[-1]["device"] == second
    hailos.plug("01:00.0")  # its node has a new number
    eventually(lambda: sorted(heard.serving()) == [first, second])
    hailos.unplug(second)
    eventually(lambda: heard.more(RESULTS)[-1]["device"] == first)
    assert all(result["classes"][0]["score"] > 0.99 for result in heard.all(RESULTS))


@pytest.mark.long
def test_a_model_that_is_pinned_to_a_lost_card_waits_for_it(start, heard, hailos, tmp_path):
    _, card = hailos.plug("01:00.0"), hailos.plug("02:00.0")
    start(models={"m": {"source": colour_hef(tmp_path), "devices": [card]}}, env=hailos.env)
    heard.more(RESULTS)
    hailos.unplug(card)
    eventually(lambda: "is not present" in (heard.all("models/m")[-1]["reason"] or ""))
    hailos.plug("02:00.0")
    eventually(lambda: len(hailos.events("open")) == 2)
    heard.more(RESULTS)
    assert {event["device"] for event in hailos.events("open")} == {card}


@pytest.mark.long
def test_doctor_leaves_the_card_of_a_running_agent_alone(start, heard, hailos, tmp_path):
    card, models = hailos.plug("01:00.0"), {"m": {"source": colour_hef(tmp_path)}}
    start(models=models, env=hailos.env)
    heard.more(RESULTS)
    (tmp_path / "other").mkdir()
    done = falconet("doctor", "-c", write_config(tmp_path / "other", models, {}), env=hailos.env)
    assert done.returncode == 0, done.stdout
    assert f"{card}: Hailo-8 or 8L [1e60:2864]: in use by falconet (process" in done.stdout
    assert f"model m: {card} is in use" in done.stdout
    assert len(hailos.events("open")) == 1


@pytest.mark.long
def test_each_chip_takes_its_own_file_and_the_cpu_is_the_fallback(start, heard, hailos, tmp_path):
    card = hailos.plug("01:00.0", "hailo8l")
    files = [colour_hef(tmp_path, "hailo8"), colour_hef(tmp_path, "hailo8l")]
    files.append(graphs.colour_model(tmp_path / "colours.onnx"))
    model = {"source": list(map(str, files)), "devices": ["hailo"], "fallback": ["cpu"]}
    start(models={"m": model | {"labels": graphs.COLOURS}}, env=hailos.env)
    assert heard.more(RESULTS)[-1]["device"] == card
    hailos.unplug(card)
    eventually(lambda: heard.more(RESULTS)[-1]["device"] == "cpu")
    hailos.plug("01:00.0", "hailo8l")
    eventually(lambda: heard.more(RESULTS)[-1]["device"] == card)


@pytest.mark.long
def test_a_card_that_hangs_is_opened_again(start, heard, hailos, tmp_path):
    hailos.plug("01:00.0")
    start(models={"m": {"source": colour_hef(tmp_path)}}, env=hailos.env)
    heard.more(RESULTS)
    hailos.set(seconds=3600)
    eventually(lambda: "hung" in (heard.all("models/m")[-1]["reason"] or ""))
    hailos.set(seconds=0)
    heard.more(RESULTS)
    assert len({event["pid"] for event in hailos.events("run")}) > 1


def test_streams_keep_several_frames_on_the_card_and_never_mix_them_up(hailos, clip, tmp_path):
    card = hailos.plug("01:00.0")
    hailos.set(seconds=0.08)  # longer than a busy machine takes to prepare the next frame
    model = {"source": colour_hef(tmp_path), "labels": graphs.COLOURS, "streams": 4}
    config = write_config(tmp_path, {"a": model, "b": model}, {"cam": {"url": clip}})
    done = falconet("run", "-c", config, "--once", "--jsonl", "-", env=hailos.env)
    results = json_lines(done.stdout)
    for name in "ab":
        found = [(r["frame"], r["classes"][0]["class_id"]) for r in results if r["model"] == name]
        assert found == [(n, n % 3) for n in range(30)]
    in_flight = [event["in_flight"] for event in hailos.events("run")]
    assert max(in_flight) == 2  # the queue's size
    assert in_flight.count(2) >= 15  # of the 60 frames; only the first of each turn is alone
    assert [event["device"] for event in hailos.events("open")] == [card]


def test_doctor_names_both_versions(hailos, tmp_path):
    card = hailos.plug("01:00.0", driver="4.21.0")
    config = write_config(tmp_path, {"m": {"source": colour_hef(tmp_path), "devices": [card]}}, {})
    done = falconet("doctor", "-c", config, env=hailos.env)
    assert done.returncode == 2
    assert "driver is version 4.21.0, but the HailoRT library is 4.23.0" in done.stdout
    assert "install one version of both, then reboot" in done.stdout


@pytest.mark.long
def test_without_the_sdk_the_card_leads_to_the_vendor_s_steps(hailos):
    card = hailos.plug("01:00.0")
    listed = json.loads(falconet("devices", "--json", env=hailos.bed.env).stdout)
    (found,) = (device for device in listed if device["id"] == card)
    assert "run: falconet drivers install hailo" in found["reason"]
    done = falconet("drivers", "install", "hailo")
    assert done.returncode == 2
    assert "sudo apt install dkms hailo-all" in done.stderr


@pytest.mark.long
def test_bench_measures_each_card(hailos, tmp_path):
    cards = {hailos.plug("01:00.0"), hailos.plug("02:00.0")}
    done = falconet("bench", colour_hef(tmp_path), "-r", 5, "--json", env=hailos.env)
    rows = [row for row in json.loads(done.stdout) if not row["error"]]
    assert {(row["device"], row["count"]) for row in rows} == {(card, 5) for card in cards}


@pytest.mark.long
def test_the_ap_is_that_of_the_same_weights_on_the_cpu(hailos, data, tmp_path):
    from models.test_accuracy import average_precision

    def measure(*arguments):
        pictures, truth = data / "coco/val2017", data / "coco/instances_val2017.json"
        model, *flags = arguments
        done = falconet(
            "infer", model, pictures, "--threshold", 0.01, "--json", *flags, env=hailos.env
        )
        return average_precision(truth, json_lines(done.stdout))

    hailos.plug("01:00.0")
    source = data / "models/yolox_nano.onnx"
    on_hailo = measure(yolox_hef(tmp_path, source), "-i", "nms_score_threshold|0.01")
    on_cpu = measure(source, "-d", "cpu", "-b", "onnxruntime")
    print(f"AP of YOLOX-nano: {on_hailo:.2f} through the stand-in, {on_cpu:.2f} on the CPU")
    assert on_hailo == pytest.approx(on_cpu, abs=1.5)
