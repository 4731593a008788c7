"""Shapes from the web page: what an edit of the file keeps and undoes, and two editors at once."""

import random
from contextlib import suppress

import pytest
import yaml

from falconet.config.camera_defaults import SHAPE_KEYS
from falconet.errors import ConfigError
from falconet.supervisor.updates.drawing import shapes_in
from falconet.supervisor.updates.page_edits import ClashError
from falconet.supervisor.updates.revisions import MAX_REVISIONS, RevisionHistory
from falconet.supervisor.updates.storage import StoredState
from falconet.web import overview, shape_yaml
from updates.box import Box

A, B, C = ([[0, 0], [x, 0], [x, 0.5]] for x in (0.25, 0.5, 0.75))
ACROSS = [[0, 0.5], [1, 0.5]]
YARD = {
    "url": "rtsp://admin:Hunter2@yard.example/live",
    "fps": 5,
    "motion": True,
    "zones": {"till": {"points": A, "labels": ["person"], "dwell_after": 9}, "old": {"points": A}},
    "lines": {"gate": {"points": ACROSS}},
    "rules": {"loiter": {"zone": "till", "for": 60}},
}
FILE = {"remote": {"enabled": True}, "models": {"m": {"source": "m.onnx"}}}
SHARED = {
    "zones": {"bay": {"points": A, "labels": ["car"]}},
    "rules": {"parked": {"zone": "bay", "for": 5}},
}
BOTH_WAYS = pytest.mark.parametrize("then", ["reload", "restart"])


@pytest.fixture
def box(tmp_path):
    return Box(tmp_path, FILE | {"cameras": {"yard": YARD}})


def yard(**keys):
    return {"cameras": {"yard": keys}}


def draw_everything(box):
    box.apply(
        box.shape_edit("zones", "till", "desk", points=B),
        box.shape_edit("zones", "old", None),
        box.shape_edit("zones", None, "off", points=C, labels=["car"]),
        box.shape_edit("lines", "gate", "Gate", points=ACROSS[::-1]),
        *(box.shape_edit(k, None, "x", points=A) for k in ("masks", "motion_masks", "privacy_areas")),
    )  # fmt: skip


def shapes(camera):
    return camera.zones, camera.lines, camera.masks, camera.motion, camera.privacy, camera.rules


def undone(box):
    return {entry["key"]: entry["old"] for entry in box.told.get("undone", ())}


@BOTH_WAYS
@pytest.mark.parametrize(
    "edit",
    [yard(fps=2), {"remote": None}, {"cameras": {"new": {"url": "a.mp4"}}}, yard(url="b.mp4")],
)
def test_every_kind_of_drawing_outlasts_an_edit(box, edit, then):
    draw_everything(box)
    drawn = box.cameras["yard"]
    assert (list(drawn.zones), drawn.rules["loiter"].zone) == (["desk", "off"], "desk")
    assert (drawn.zones["desk"].labels, drawn.zones["desk"].dwell_after) == (("person",), 9)
    box.edit_file(edit, then)
    assert (shapes(box.cameras["yard"]), box.told) == (shapes(drawn), {})
    box.edit_file(yard(fps=3) | {"remote": None}, then)
    revision = box.now.history.current
    box.restart()
    box.reload()
    assert (shapes(box.cameras["yard"]), box.cameras["yard"].fps) == (shapes(drawn), 3)
    assert (box.now.history.current, box.now.history.revision.origin) == (revision, "file")


@BOTH_WAYS
def test_the_file_wins_the_shape_that_it_changes_and_the_way_back_works(box, then):
    box.draw("zones", "till", "till", points=B)
    box.draw("zones", "old", "old", points=B)
    box.patch({"cameras": {"yard": {"fps": 1}, "door": {"url": "rtsp://a:Sent@door.example/"}}})
    box.edit_file(yard(priority=2, zones={"till": {"points": C}}), then)
    assert undone(box) == {
        "cameras.yard.fps": 1,
        "cameras.yard.zones.till.points": B,
        "cameras.door": {"url": "rtsp://a:***@door.example/"},
    }
    assert [z.points[1][0] for _, z in sorted(box.cameras["yard"].zones.items())] == [0.5, 0.75]
    assert box.told["restore"].startswith("run: falconet config rollback 3 --only-undone")

    box.ask("rollback", revision=3, only_undone=True)
    box.restart()
    camera = box.cameras["yard"]
    assert (camera.fps, camera.priority, camera.zones["till"].points[1][0]) == (1, 2, 0.5)
    assert box.cameras["door"].url.password == "Sent"
    box.edit_file(yard(priority=3), then)
    assert box.cameras["yard"].zones == camera.zones


def test_a_way_back_that_would_be_refused_is_not_offered(box):
    box.patch(yard(fps=1))
    box.edit_file(yard(privacy={"blur": ["person"]}))
    assert undone(box) == {"cameras.yard.fps": 1}
    assert "no message can set them now" in box.told["restore"]
    with pytest.raises(ConfigError, match="has privacy"):
        box.ask("rollback", revision=1, only_undone=True)


def test_the_way_back_does_not_bring_a_password_that_the_file_has_withdrawn(box):
    box.patch(yard(url="rtsp://admin:***@yard.example/stream2"))
    box.edit_file(yard(url="rtsp://admin:New@yard.example/live"))
    assert "Hunter2" not in str(box.told)
    with pytest.raises(ConfigError, match="has a login that the file no longer has"):
        box.ask("rollback", revision=1, only_undone=True)


def test_what_a_message_does_to_a_drawn_shape(box):
    box.draw("zones", None, "a", points=A)
    box.draw("zones", None, "b", points=A)
    box.patch(yard(zones={"a": None, "b": {"grace": 5}, "c": {"points": A}}))
    box.edit_file({"remote": None})
    assert sorted(box.cameras["yard"].zones) == ["b", "old", "till"]
    assert sorted(undone(box)) == ["cameras.yard.zones.b.grace", "cameras.yard.zones.c"]
    assert "turn remote.enabled on" in box.told["restore"]


@pytest.mark.parametrize(
    ("edit", "back", "reason"),
    [
        (yard(motion=None), yard(motion=True), "motion off"),
        (yard(privacy={"blur": ["person"]}), yard(privacy=None), "has privacy"),
        ({"cameras": {"yard": None, "b": {"url": "b.mp4"}}}, yard(**YARD), "no camera yard"),
    ],
)
def test_a_shape_that_cannot_run_waits_for_a_better_file(box, edit, back, reason):
    box.draw("motion_masks", None, "tree", points=A)
    box.edit_file(edit)
    (unused,) = box.told.pop("unused")
    assert (unused["key"], box.told) == ("cameras.yard.motion.masks.tree", {})
    assert reason in unused["reason"]
    box.edit_file(back, "restart")
    assert list(box.cameras["yard"].motion.masks) == ["tree"]


@BOTH_WAYS
def test_a_waiting_shape_that_the_file_replaces_is_listed(box, then):
    box.draw("zones", "old", "old", points=B)
    box.edit_file({"cameras": {"yard": None, "door": {"url": "a.mp4"}}}, then)
    box.edit_file(yard(url=YARD["url"]), then)
    assert undone(box) == {"cameras.yard.zones.old": {"points": B}}
    box.ask("rollback", revision=2, only_undone=True)
    box.edit_file(yard(fps=2), then)
    assert (box.cameras["yard"].zones["old"].points[1][0], box.told) == (0.5, {})


def test_a_new_rule_brings_back_only_the_deleted_zone_that_it_needs(box):
    draw_everything(box)
    box.edit_file(yard(rules={"new": {"zone": "old"}, "too": {"zone": "till"}}))
    camera = box.cameras["yard"]
    assert (sorted(camera.zones), camera.rules["too"].zone) == (["desk", "off", "old"], "desk")
    assert [entry["key"] for entry in box.told["unused"]] == ["cameras.yard.zones.old"]


def test_shapes_follow_a_renamed_camera(box):
    draw_everything(box)
    drawn = shapes(box.cameras["yard"])
    box.edit_file({"cameras": {"yard": None, "court": YARD}})
    assert (shapes(box.cameras["court"]), box.told) == (drawn, {})


@BOTH_WAYS
def test_only_the_file_removes_a_drawn_privacy_area(box, then):
    box.draw("privacy_areas", None, "window", points=A)
    for name, keys in (None, {}), ("window", {"points": B}):
        with pytest.raises(
            ConfigError, match="“window” can be moved or deleted only in the config"
        ):
            box.draw("privacy_areas", "window", name, **keys)
    with pytest.raises(ConfigError, match="local config file"):
        box.patch(yard(privacy={"areas": {"window": False}}))
    box.edit_file(yard(privacy={"areas": {"window": False}}), then)
    assert not box.cameras["yard"].privacy.is_on
    box.edit_file(yard(privacy=None), then)
    assert not box.cameras["yard"].privacy.is_on


def test_a_drawn_privacy_area_is_never_uncovered(box):
    box.draw("privacy_areas", None, "window", points=A)
    box.write(yard(privacy={"areas": {"door": {"points": B}}}))
    file = box.now.local.read_again()
    meanwhile = box.now.desired.with_privacy_of(file.config, file.text)
    assert sorted(meanwhile.config.cameras["yard"].privacy.areas) == ["door", "window"]
    assert box.now.local.joined_with(meanwhile.stored) == meanwhile.config
    on_server = {"servers": {"big": {"url": "http://big.example", "models": {"m": "a" * 64}}}}
    box.write(on_server | {"models": {"m": {"devices": "remote:big"}}} | yard(privacy=None))
    box.restart()
    assert not box.cameras["yard"].enabled
    assert "disabled" in box.told["unused"][0]["reason"]
    with pytest.raises(ConfigError, match="clear pixels"):
        box.patch(yard(enabled=True))


def test_an_edit_that_fails_its_probation_is_not_tried_again_at_a_start(box):
    draw_everything(box)
    drawn = box.now.desired
    box.edit_file(yard(fps=2))
    box.fail()
    assert box.told == {}
    box.restart()
    assert box.now.desired == drawn
    box.reload()
    assert (box.cameras["yard"].fps, box.told) == (2, {})
    assert shapes(box.cameras["yard"]) == shapes(drawn.config.cameras["yard"])


def test_a_drawing_outlasts_a_revision_that_the_file_no_longer_allows(box):
    box.edit_file({"remote": {"model_dirs": ["more"]}})
    box.patch({"models": {"n": {"source": "more/n.onnx"}}})
    box.draw("zones", None, "new", points=B)
    box.edit_file({"remote": {"model_dirs": None}}, "restart")
    assert undone(box) == {"models.n": {"source": "more/n.onnx"}}
    assert "no message can set them now" in box.told["restore"]
    box.restart()
    assert list(box.now.desired.config.models) == ["m"]
    assert "new" in box.cameras["yard"].zones
    box.edit_file({"remote": {"model_dirs": ["more"]}})
    box.ask("rollback", revision=2, only_undone=True)
    assert list(box.now.desired.config.models) == ["m", "n"]


def test_a_drawing_that_is_rolled_back_with_a_bad_model_can_return_alone(box):
    box.patch({"models": {"m": {"threshold": 0.1}}})
    box.draw("zones", None, "new", points=B)
    box.fail()
    assert undone(box) == {"cameras.yard.zones.new": {"points": B}}
    assert box.told["restore"].startswith("run: falconet config rollback 2 --only-undone")
    box.fail()
    box.ask("rollback", revision=2, only_undone=True)
    assert box.now.desired.stored["models"] == FILE["models"]
    box.edit_file(yard(fps=2))
    assert "new" in box.cameras["yard"].zones


def test_old_values_are_listed_although_a_variable_is_gone(box, monkeypatch):
    monkeypatch.setenv("HOST", "yard.example")
    box.edit_file(yard(url="rtsp://admin:Hunter2@${HOST}/live"))
    box.patch(yard(fps=1))
    monkeypatch.delenv("HOST")
    box.edit_file(yard(url=YARD["url"]), "restart")
    assert undone(box) == {"cameras.yard.fps": 1}


def test_what_an_earlier_release_has_drawn_is_kept(box):
    box.draw("zones", "old", None)
    box.patch(yard(fps=1))
    box.draw("zones", None, "new", points=B)
    unknown = {"drawing", "file_digest", "time", "changes", "more_changes", "undone"}
    released = box.now.history.model_dump(exclude={"revisions": {"__all__": unknown}})
    box.write(yard(fps=2))
    box.restart(StoredState(RevisionHistory.model_validate(released)))
    assert (sorted(box.cameras["yard"].zones), box.cameras["yard"].fps) == (["new", "till"], 2)
    assert sorted(box.now.history.revision.config) == ["agent", "cameras", "models"]


def test_two_editors(box):
    edit = box.shape_edit
    first = [edit("zones", None, "zone-1", points=A), edit("zones", "till", "till", points=B)]
    renames, deletes = edit("zones", "old", "older"), edit("zones", "old", None)
    second = [edit("zones", None, "Zone-1", points=B), edit("zones", "till", "till", points=C)]
    elsewhere = edit("lines", "gate", None)
    box.apply(*first, renames)
    revision = box.now.history.current
    box.apply(*first, renames)  # again, as after a lost answer
    with pytest.raises(ClashError, match="Somebody else has changed the zone “till”") as caught:
        box.apply(*second, deletes, elsewhere)
    clashes = [(clash["name"], clash["change"]) for clash in caught.value.clashes]
    assert clashes == [("Zone-1", "added"), ("till", "changed"), ("old", "removed")]
    assert box.now.history.current == revision
    box.apply(elsewhere)
    assert sorted(box.cameras["yard"].zones) == ["older", "till", "zone-1"]
    assert not box.cameras["yard"].lines


def test_a_clash_with_the_file_at_revision_0(box):
    edit = box.shape_edit("zones", "till", "till", points=B)
    box.edit_file(yard(zones={"till": {"dwell_after": 1}}), "restart")
    assert box.now.history.current == 0
    with pytest.raises(ClashError):
        box.apply(edit)


def test_a_name_that_is_drawn_again_has_the_defaults(box):
    box.apply(
        box.shape_edit("zones", None, "till", points=A), box.shape_edit("zones", "till", None)
    )
    box.edit_file(yard(fps=2))
    assert box.now.desired.stored["cameras"]["yard"]["zones"]["till"] == {"points": A}


def test_a_new_shape_does_not_inherit_the_labels_of_a_deleted_one(box):
    box.edit_file({"camera_defaults": SHARED})
    edits = box.shape_edit("zones", "bay", None), box.shape_edit("zones", None, "bay", points=B)
    with pytest.raises(ConfigError, match="“bay” gets “labels” from camera_defaults"):
        box.apply(*edits)


def test_rules_stay_with_a_renamed_zone_when_its_old_name_is_drawn_again(box):
    box.draw("zones", "till", "desk")
    box.draw("zones", None, "till", **YARD["zones"]["till"])
    box.edit_file(yard(fps=2))
    assert (box.cameras["yard"].rules["loiter"].zone, box.told) == ("desk", {})
    with pytest.raises(ConfigError, match="the rule “loiter” uses it"):
        box.apply(box.shape_edit("zones", "desk", None), box.shape_edit("zones", "old", "desk"))


def test_an_inherited_rule_follows_a_renamed_zone_and_goes_with_its_default(box):
    box.edit_file({"camera_defaults": SHARED})
    box.draw("zones", "bay", "dock")
    assert [(c["change"], c["key"]) for c in box.now.history.revision.changes] == [
        ("renamed", "cameras.yard.zones.dock"),
        ("changed", "cameras.yard.rules.parked.zone"),
    ]
    box.patch({"camera_defaults": {"rules": {"parked": None}}})
    assert list(box.cameras["yard"].rules) == ["loiter"]


def test_a_name_that_returns_leaves_nothing_to_undo(box):
    box.edit_file({"camera_defaults": SHARED})
    box.draw("zones", "bay", "other")
    box.draw("zones", "other", "bay")
    box.edit_file(yard(fps=2))
    assert (box.cameras["yard"].rules["parked"].zone, box.told) == ("bay", {})


def random_edit(box, chance):
    kind = chance.choice(["zones"] * 4 + list(SHAPE_KEYS))
    old = chance.choice([*shapes_in(box.now.desired.plain, "yard", kind), None])
    name = chance.choice(["a", "A", "till", "old", "bay", *([old, None] if old else [])])
    points = chance.choice([ACROSS, ACROSS[::-1]] if kind == "lines" else [A, B, C])
    is_moved = name and (not old or chance.random() < 0.5)
    return box.shape_edit(kind, old, name, **({"points": points} if is_moved else {}))


@pytest.mark.parametrize("seed", range(8))
def test_any_drawing_outlasts_any_other_edit(box, seed):
    chance = random.Random(seed)
    box.edit_file({"camera_defaults": SHARED if seed % 2 else None})
    for fps in range(1, 4):
        for _ in range(4):
            with suppress(ConfigError):
                box.apply(*(random_edit(box, chance) for _ in range(chance.randint(1, 2))))
        drawn = shapes(box.cameras["yard"])
        box.edit_file(yard(fps=fps), chance.choice(["reload", "restart"]))
        assert (shapes(box.cameras["yard"]), box.told) == (drawn, {})
    assert box.now.history.drawing


def test_shapes_can_exchange_their_names(box):
    box.apply(box.shape_edit("zones", "till", "old"), box.shape_edit("zones", "old", "till"))
    box.edit_file(yard(fps=2))
    camera = box.cameras["yard"]
    assert (camera.rules["loiter"].zone, camera.zones["old"].dwell_after) == ("old", 9)


@pytest.mark.parametrize(
    ("edit", "keys", "error"),
    [
        (("zones", "till", None), {}, "The zone “till” cannot be deleted: the rule “loiter” uses it."),
        (("zones", None, "a.b"), {"points": A[:2]}, "Zone “a.b”: a polygon needs at least 3 different points"),
        (("zones", "old", "old"), {"grace": -1}, "Zone “old”: grace must be "),
        (("zones", "old", "old"), {"labels": ["${HOME}"]}, "The zone “old” cannot contain “${”."),
        (("zones", "till", "${HOME}"), {}, "The zone “${HOME}” cannot contain “${”."),
        (("lines", None, "l"), {"points": [[0, 0], [0, 1]]}, "Line “l”: a line on the frame's border"),
    ],
)  # fmt: skip
def test_a_rejection_is_in_plain_words(box, edit, keys, error):
    with pytest.raises(ConfigError) as caught:
        box.draw(*edit, **keys)
    assert str(caught.value).startswith(error)


@pytest.mark.parametrize("use", ["file", "patch"])
def test_the_yaml_gives_the_same_shapes(box, use):
    draw_everything(box)
    edits = [box.shape_edit("zones", "off", None), box.shape_edit("zones", "desk", "1: {*")]
    offer = shape_yaml.offer(box.now, "yard", edits)
    assert "Hunter2" not in str(offer)
    before = box.now
    box.apply(*edits)
    wanted, box.now = shapes(box.cameras["yard"]), before
    if use == "patch":
        box.patch(yaml.safe_load(offer["patch"]))
    else:
        text = f"models: {{m: {{source: m.onnx}}}}\n{offer['file']}    url: {YARD['url']}\n"
        box.file.write_text(text)
        box.reload()
        assert (shapes(box.cameras["yard"]), box.now.history.drawing) == (wanted, ())
        box.restart(StoredState())  # and on a box where nothing was drawn
    assert shapes(box.cameras["yard"]) == wanted


def test_the_yaml_says_when_pasting_would_change_nothing(box):
    box.draw("zones", "old", "old", points=B)
    for points, is_noted in (A, True), (C, False):
        edits = [box.shape_edit("zones", "old", "old", points=points)]
        text = shape_yaml.offer(box.now, "yard", edits)["file"]
        assert ("The file already has old like this" in text) == is_noted


def test_revisions_say_what_changed_also_when_their_predecessor_is_gone(box):
    draw_everything(box)
    assert {(c["change"], c["key"][13:]) for c in box.now.history.revision.changes} == {
        *(("renamed", key) for key in ("zones.desk", "lines.Gate")),
        *(("added", key) for key in ("zones.off", "masks.x", "motion.masks.x", "privacy.areas.x")),
        *(("changed", key) for key in ("zones.desk.points", "lines.Gate.points", "rules.loiter.zone")),
        ("removed", "zones.old"),
    }  # fmt: skip
    for fps in range(1, MAX_REVISIONS + 2):
        box.patch(yard(fps=fps))
    state = StoredState(box.now.history)
    first, oldest = (overview._revision(state, n) for n in sorted(state.history.revisions)[:2])
    assert first["changes"] == []
    assert oldest["changes"] == [
        {"change": "changed", "key": "cameras.yard.fps", "old": 2, "new": 3}
    ]
