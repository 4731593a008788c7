"""Runs `falconet cameras discover` against ipycam, across a veth pair with no default route.

Start it with `unshare --net`. The camera moves into a second namespace, and names a wrong host.
"""

import os
import socket
import subprocess
import sys

import psutil

from rig.onvif import Ipycam, ipycam

BOX, CAMERA, WRONG = "192.0.2.1", "192.0.2.2", "192.0.2.99"


def ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


def camera():
    ip(f"link add cam type veth peer name box netns {os.getppid()}")
    ip(f"address add {CAMERA}/24 dev cam", "link set cam up")
    server = Ipycam(CAMERA, name="Gate", username="admin", password="secret")
    discovery = ipycam().WSDiscoveryServer(server.service)
    server.config.local_ip = WRONG
    discovery.start()
    print("ready", flush=True)
    sys.stdin.read()


def box():
    command = ["unshare", "--net", sys.executable, "-m", "rig.onvif_network", "camera"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"ready\n"
        ip(f"address add {BOX}/24 dev box", "link set box up")
        words = "cameras discover --json -u admin --password-file - --timeout 2"
        subprocess.run(
            [sys.executable, "-m", "falconet", *words.split()], input=b"secret", check=True
        )


if __name__ == "__main__":
    # Multicast must never leave the test. A new namespace has no address at all.
    families = {each.family for own in psutil.net_if_addrs().values() for each in own}
    assert socket.AF_INET not in families, "this is not a new network namespace"
    camera() if sys.argv[1:] else box()
