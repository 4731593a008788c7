import random
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import pytest

from falconet.urls import parse_path, parse_url


@pytest.mark.parametrize(
    ("text", "login", "host", "rest"),
    [
        ("rtsp://cam.local/live", (None, None), "cam.local", "/live"),
        ("RTSP://admin:p@ss#w!rd+1@cam:554/a?b=c", ("admin", "p@ss#w!rd+1"), "cam", "/a?b=c"),
        ("rtsp://admin:p%40ss@cam", ("admin", "p@ss"), "cam", ""),
        ("rtsp://admin:100%sure@cam/", ("admin", "100%sure"), "cam", "/"),
        ("rtsp://admin:a/b?c@cam/x", ("admin", "a/b?c"), "cam", "/x"),
        ("rtsp://admin:@[::1]:8554/x", ("admin", ""), "::1", "/x"),
        ("rtsp://me@mail.example:pw@cam/x", ("me@mail.example", "pw"), "cam", "/x"),
        ("http://cam/stream@1", (None, None), "cam", "/stream@1"),
    ],
)
def test_forms_that_people_paste(text, login, host, rest):
    url = parse_url(text)
    assert ((url.username, url.password), url.host, url.rest) == (login, host, rest)


@pytest.mark.parametrize("text", ["rtsp://admin:123/x@cam/", "rtsp://admin:p@ss/w@cam/"])
def test_what_could_send_a_password_to_the_wrong_host_is_refused(text):
    with pytest.raises(ValueError, match="%2F"):
        parse_url(text)


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://",
        "rtsp://admin:secret/live",
        "rtsp://cam:99999",
        "rtsp://cam/a\r\nX: y",
        "rtsp://a..b/",
    ],
)
def test_malformed(text):
    with pytest.raises(ValueError, match="URL") as caught:
        parse_url(text)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "rtsp:/u:secret@cam",
        "u:secret@cam/live",
        "rtsp//u:secret@cam",
        "cam/v?key=secret",
        "cam:554/user=admin&password=secret",
    ],
)
def test_a_mistyped_url_is_not_taken_for_a_file(text):
    with pytest.raises(ValueError, match="looks like a URL"):
        parse_path(text, Path())


def test_any_password_reaches_the_right_host_or_is_refused_and_is_never_shown():
    rng, accepted = random.Random(0), 0
    for _ in range(3000):
        password = "".join(rng.choices("ab1:@/?#[]&=+ !é", k=rng.randint(1, 8)))
        for written in (quote(password, safe=""), password):
            try:
                url = parse_url(f"rtsp://admin:{written}@cam:554/live?key=x")
            except ValueError:
                assert written == password
                assert set(password) & set("/?")
                continue
            accepted += 1
            parts = urlsplit(url.reveal())
            assert (parts.hostname, unquote(parts.password), parts.query) == (
                "cam",
                password,
                "key=x",
            )
            assert str(url) == "rtsp://cam:554"
            assert repr(url) == "Url(scheme='rtsp', host='cam', port=554)"
    assert accepted > 5000


@pytest.mark.parametrize(
    ("rest", "shown"),
    [
        ("", ""),
        ("/cam/realmonitor?channel=2&subtype=0", "/cam/realmonitor?channel=2&subtype=0"),
        ("/cam/realmonitor?channel=2&subtype=0&authbasic=YTpi", "/***?channel=2&subtype=0***"),
        ("/Streaming/Channels/201", "/Streaming/Channels/201"),
        ("/ISAPI/Streaming/Channels/1601", "/***/Channels/1601"),
        ("/api.cgi?channel=0&password=Top/main.1", "/***?channel=0***"),
        ("/user=admin&password=123&channel=2&stream=0.sdp?", "/***&channel=2&stream=0***"),
        ("/user=admin_password=tlJwpbo6_channel=2_stream=1.sdp", "/***_channel=2_stream=1***"),
        ("/flv?app=bcs&stream=channel1_sub.bcs&password=stream1", "/***&stream=channel1_sub***"),
        ("/admin/Hunter2/ch02/1", "/***/ch02/1"),
        ("/v?pwd=my_ch1", ""),
        ("/5nPr7RCmueGTKMP7?enableSrtp", ""),
        ("/x" + "&ch=1" * 100, ""),
    ],
)
def test_a_message_shows_the_channel(rest, shown):
    assert parse_url(f"rtsp://admin:secret@nvr{rest}").shown == f"rtsp://nvr{shown}"


def test_a_password_or_stream_key_that_looks_like_a_channel_is_not_shown():
    assert parse_url("rtsp://admin:stream1@nvr/admin/stream1/ch2").shown == "rtsp://nvr/***/ch2"
    assert parse_url("rtmp://nvr/live/stream1?channel=2").shown == "rtmp://nvr/***?channel=2"


@pytest.mark.parametrize(
    "rest",
    [
        "/user=admin&password={}&channel={}&stream=0.sdp",
        "/user=admin_password={}_channel={}_stream=0.sdp",
        "/cgi-bin/video.cgi?pwd={}&chn={}",
        "/Streaming/Channels/{1}01?token={0}",
    ],
)
def test_what_is_shown_depends_on_the_channel_and_never_on_the_password(rest):
    rng = random.Random(0)
    pieces = ["ch", "stream", "main", "1", "23", "x", "_", ".", "-", "!", "%26"]
    passwords = ["".join(rng.choices(pieces, k=rng.randint(1, 5))) for _ in range(300)]
    shown = [
        {parse_url(f"rtsp://nvr{rest.format(password, channel)}").shown for password in passwords}
        for channel in (1, 2)
    ]
    assert [len(texts) for texts in shown] == [1, 1]
    assert shown[0] != shown[1]
