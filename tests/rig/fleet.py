"""Real agents on one mosquitto, behind the ACL that is shipped."""

import json
import os
import subprocess
from contextlib import ExitStack

from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rig import ROOT, eventually
from rig.agents import COMMAND, RunningAgent, falconet, write_config
from rig.servers import Mosquitto, TcpRelay
from rig.subscriber import Subscriber

ACL = ROOT / "config/mosquitto.acl"
PASSWORD = "open sesame"
# The machine may be busy, so only what stops altogether counts as a fault.
BRISKLY = ("--watch", 0.6, "--slowdown", 1000)


def acl_broker(folder, *agents):
    users = dict.fromkeys([*agents, "operator", "homeassistant"], PASSWORD)
    return Mosquitto(folder, f"acl_file {ACL}", users=users)


def write_key(file):
    """Writes a new private key, and returns the public one."""
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    file.write_bytes(private)
    return (
        key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH).decode()
    )


class Fleet:
    """Each agent, and the command line, has a cable of its own to the broker."""

    def __init__(self, folder, names):
        self.folder, self.agents, self._stack = folder, {}, ExitStack()
        self.broker = self._own(acl_broker(folder, *names))
        self.heard = self._own(
            Subscriber(self.broker.port, ("operator", PASSWORD), root="falconet")
        )
        self.cables = {name: self._own(TcpRelay(self.broker.port)) for name in [*names, "operator"]}
        self.flags = ("--broker", self.cables["operator"].url, "--username", "operator")
        self.env = {"FALCONET_MQTT_PASSWORD": PASSWORD}

    def _own(self, thing):
        self._stack.callback(thing.stop)
        return thing

    def start(self, name, models, cameras, groups, env=None, interval=0.2, **sections):
        agent = {"id": name, "groups": groups, "state_dir": self.folder, "stats_interval": interval}
        mqtt = {"url": self.cables[name].url, "username": name, "password": PASSWORD}
        (home := self.folder / name).mkdir(exist_ok=True)
        config = write_config(home, models, cameras, agent=agent, mqtt=mqtt, **sections)
        self.agents[name] = self._own(RunningAgent(config, env=env))

    def until_running(self, seconds=120):
        def running():
            topics = [message.topic.split("/") for message in self.heard.messages]
            return {topic[1] for topic in topics if topic[2] == "results"} >= self.agents.keys()

        eventually(running, seconds)

    def unplug(self, name):
        self.cables[name].unplug()
        eventually(lambda: self._status(name) == b"offline")

    def plug(self, name):
        self.cables[name].plugged = True
        eventually(lambda: self._status(name) == b"online", 60)

    def _status(self, name):
        topic = f"falconet/{name}/status"
        return next(m.payload for m in reversed(self.heard.messages) if m.topic == topic)

    def state(self, name):
        return self.heard.all(f"{name}/config/state")[-1]

    def revisions(self):
        return {name: self.state(name)["revision"] for name in self.agents}

    def send(self, name, action, request, retain=False):
        topic, text = f"falconet/{name}/config/{action}", request and json.dumps(request)
        self.heard.client.publish(topic, text, 1, retain).wait_for_publish(30)

    def run(self, *arguments):
        return falconet(*arguments, *self.flags, env=self.env, timeout=280)

    def roll_out(self, patch, *flags):
        """The exit status, the report, and what was said on the way."""
        done = self.run("fleet", "rollout", json.dumps(patch), "--json", *BRISKLY, *flags)
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout), done.stderr

    def begin(self, patch, *flags):
        command = [*COMMAND, "fleet", "rollout", json.dumps(patch), "--json", *BRISKLY, *flags]
        return self._own(RunningCommand([*map(str, command), *self.flags], self.env))

    def stop(self):
        self._stack.close()


class RunningCommand:
    def __init__(self, command, env):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, env=os.environ | env, **pipes)
        self.said = ""

    def says(self, text):
        while text not in self.said:
            line = self.process.stderr.readline()
            assert line, self.said
            self.said += line

    def end(self):
        self.said += self.process.stderr.read()
        assert "Traceback" not in self.said, self.said
        report = json.loads(self.process.stdout.read())
        return self.process.wait(), report, self.said

    def stop(self):
        self.process.kill()
        self.process.communicate()


def outcomes(report):
    return {name: entry["fate"] for name, entry in report["agents"].items()}
