"""Messages tell the channels of one recorder apart."""

from rig import eventually
from rig.agents import json_lines
from rig.servers import HOST, free_port


def test_the_log_and_the_status_name_the_channel_and_no_secret(start, heard):
    recorder = f"rtsp://{HOST}:{free_port()}"
    paths = {
        "gate": ("/cam/realmonitor?channel=2&subtype=0", "/cam/realmonitor?channel=2&subtype=0"),
        "yard": (
            "/user=a_password=Hunter2_channel=3_stream=0.sdp",
            "/***_channel=3_stream=0*** (yard)",
        ),
        "till": ("/Hunter2", " (till)"),
    }
    agent = start(cameras={name: {"url": recorder + path} for name, (path, _) in paths.items()})
    for name, (_, shown) in paths.items():
        assert recorder + shown in heard.state(f"cameras/{name}", "down")["reason"]
    expected = {recorder + shown for _, shown in paths.values()}
    eventually(lambda: {line.get("source") for line in json_lines(agent.log)} >= expected)
    assert "Hunter2" not in agent.log
