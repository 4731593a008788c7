"""config/mosquitto.acl, as it is shipped, on a real mosquitto."""

from contextlib import ExitStack

from falconet.sinks.homeassistant.discovery import topic_filter
from rig import eventually
from rig.fleet import PASSWORD, acl_broker
from rig.subscriber import Subscriber

ONE, TWO, OPERATOR, HOME = USERS = "gate-1", "gate-2", "operator", "homeassistant"
FOR_HOME = ["status", "devices", "cameras/c", "models/m", "occupancy/c", "events/c", "snapshots/c"]
REPORTS = [
    "info",
    "stats",
    "results/c/m",
    "config/state",
    "config/result",
    "infer/m/result",
    "infer/m/result/mine",
    "snapshots/c/result",
    "history/clip/result",
    "diagnostics/log/result",
]
REQUESTS = ["config/set", "config/patch", "config/rollback", "infer/m", "snapshots/c/get"]
REQUESTS += ["history/clip/get", "diagnostics/doctor/get"]


def discovery(agent):
    return topic_filter("homeassistant", f"falconet/{agent}").replace("+", "agent")


def test_who_may_write_and_who_may_read(tmp_path):
    """Everybody publishes on every topic. These are all the deliveries that may come of it."""
    rules = {
        discovery(ONE): ({ONE, HOME}, {ONE, HOME}),
        discovery(TWO): ({HOME}, {HOME}),
        "homeassistant/status": ({HOME}, {HOME}),
        "elsewhere": (set(), set()),
        "falconet/operator/status": (set(), set()),
        "falconet/homeassistant/info": (set(), set()),
    }
    for agent in (ONE, TWO):
        rules |= {f"falconet/{agent}/{t}": ({agent}, {agent, OPERATOR, HOME}) for t in FOR_HOME}
        rules |= {f"falconet/{agent}/{t}": ({agent}, {agent, OPERATOR}) for t in REPORTS}
        rules |= {f"falconet/{agent}/{t}": ({OPERATOR}, {agent, OPERATOR}) for t in REQUESTS}
    with ExitStack() as stack:
        broker = acl_broker(tmp_path, ONE, TWO)
        stack.callback(broker.stop)
        clients = {user: Subscriber(broker.port, (user, PASSWORD)) for user in USERS}
        for user, own in clients.items():
            stack.callback(own.stop)
            for sent in [own.client.publish(topic, user, 1) for topic in rules]:
                sent.wait_for_publish(30)
        for agent in (ONE, TWO):
            clients[agent].client.publish(f"falconet/{agent}/status", "the end", 1)
        eventually(
            lambda: all(b"the end" in [m.payload for m in c.messages] for c in clients.values())
        )
    came = {
        (m.payload.decode(), m.topic, user)
        for user, c in clients.items()
        for m in c.messages
        if m.payload != b"the end"
    }
    assert came == {
        (w, topic, r)
        for topic, (writers, readers) in rules.items()
        for w in writers
        for r in readers
    }
