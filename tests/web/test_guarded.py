"""An agent with a token and TLS, and changes to its rules while it runs."""

import json
import signal
import ssl

import trustme

from rig import eventually
from rig.servers import HOST
from rig.web_clients import HttpClient

TOKEN, SCRAPER, NEW_TOKEN = "first-token-0123456", "scraper-token-01234", "second-token-012345"
CORNER = [[0, 0], [0.5, 0], [0, 0.5]]


def test_tokens_drawings_and_a_reload(start, heard, operator, visit, tmp_path, blobs, walk):
    authority, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trust)
    # The WebSocket client uses one socket on two threads, which sometimes hangs under TLS 1.3.
    trust.maximum_version = ssl.TLSVersion.TLSv1_2
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(tmp_path / "box.pem")
    http = {"listen": 0, "token": TOKEN, "metrics_token": SCRAPER, "tls": {"cert": "box.pem"}}
    agent = start(cameras={"cam": walk, "spare": walk}, models={"m": blobs}, http=http, remote=True)
    web = HttpClient.of(agent, trust)

    tries = (None, "wrong", "ä", SCRAPER, TOKEN)
    assert [web.get("/metrics", token).status for token in tries] == [401, 401, 401, 200, 200]
    eventually(lambda: web.get("/healthz?strict").status == 200)
    assert json.loads(web.get("/healthz").text) == {"status": "ok"}
    for token in ("", SCRAPER):
        stranger = visit(web, token)
        assert (stranger.close_code(), stranger.everything) == (4401, "")

    # A drawing is a change like any other: numbered, answered on the broker, and checked.
    visitor = visit(web, TOKEN)
    slower = visit(web, TOKEN)
    assert "right" in slower.drawing("cam")["zones"]
    answer = visitor.draw("cam", zones={"right": CORNER}, lines={"middle": None})
    assert (answer["status"], answer["revision"]) == ("applied", 1)
    assert operator.final(answer["id"])["diff"] == answer["diff"]
    eventually(lambda: operator.state["revision"] == 1)
    camera = operator.state["config"]["cameras"]["cam"]
    assert camera["zones"]["right"] == walk["zones"]["right"] | {"points": CORNER}
    assert not camera["lines"]
    assert "Somebody else has changed" in slower.draw("cam", zones={"right": None})["error"]
    assert "fractions" in visitor.draw("cam", zones={"a": [[0, 0], [9, 0], [0, 9]]})["error"]
    assert "no longer" in visitor.draw("other", zones={"a": CORNER})["error"]

    eventually(lambda: web.metric("latency_seconds_count", TOKEN, camera="spare"))
    operator.apply({"cameras": {"spare": None}})
    assert not [s for s in web.samples(TOKEN) if s.labels.get("camera") == "spare"]
    assert web.metric("config_changes_total", TOKEN, status="rejected") == 3

    def tighten(config):
        config["http"]["token"] = NEW_TOKEN
        config["remote"] = {"enabled": True, "public_keys": ["A" * 43 + "="]}

    agent.edit(tighten)
    agent.process.send_signal(signal.SIGHUP)
    assert visitor.close_code() == 4401
    assert web.get("/metrics", TOKEN).status == 401
    again = visit(web, NEW_TOKEN)
    assert "only signed" in again.draw("cam", zones={"a": CORNER})["error"]
    assert [row["origin"] for row in again.topics["revisions"]] == ["file", "page", "message"]

    # Turning the page off also ends the visits that have begun.
    agent.edit(lambda config: config["http"].update(max_viewers=0))
    agent.process.send_signal(signal.SIGHUP)
    assert again.close_code() == 4429
    assert [web.get(path, NEW_TOKEN).status for path in ("/", "/metrics")] == [404, 200]

    agent.process.terminate()
    assert agent.process.wait(30) == 0
    published = b"".join(message.payload for message in heard.messages).decode()
    for token in (TOKEN, SCRAPER, NEW_TOKEN):
        assert token not in agent.log + published + visitor.everything + again.everything
