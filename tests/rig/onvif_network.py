"""Runs `falconet cameras discover` against ipycam, across veth pairs with no default route.

Start it with `unshare --net`. Each camera moves into a namespace of its own, and names a wrong
host. The second one has an address outside the box's networks.
"""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil

from rig.onvif import Ipycam, ipycam

WRONG = "192.0.2.99"
LINKS = {"near": ("192.0.2.1", "192.0.2.2"), "far": ("203.0.113.1", "198.51.100.2")}
"""The addresses of the box and of the camera."""


def ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


def camera(link):
    host = LINKS[link][1]
    ip(f"link add cam type veth peer name {link} netns {os.getppid()}")
    ip(f"address add {host}/24 dev cam", "link set cam up", "route add default dev cam")
    server = Ipycam(host, name="Gate", username="admin", password="secret")
    discovery = ipycam().WSDiscoveryServer(server.service)
    server.config.local_ip = WRONG
    discovery.start()
    print("ready", flush=True)
    sys.stdin.read()


def box():
    with ExitStack() as cameras:
        for link, (address, _) in LINKS.items():
            command = ["unshare", "--net", sys.executable, "-m", "rig.onvif_network", link]
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert cameras.enter_context(child).stdout.readline() == b"ready\n"
            ip(f"address add {address}/24 dev {link}", f"link set {link} up")
        for link in ("all", *LINKS):  # a new namespace inherits this filter from the machine
            Path(f"/proc/sys/net/ipv4/conf/{link}/rp_filter").write_text("0")
        words = "cameras discover --json -u admin --password-file - --timeout 2"
        subprocess.run([sys.executable, "-m", "falconet", *words.split()], input=b"secret")


if __name__ == "__main__":
    # Multicast must never leave the test. A new namespace has no address at all.
    families = {each.family for own in psutil.net_if_addrs().values() for each in own}
    assert socket.AF_INET not in families, "this is not a new network namespace"
    camera(sys.argv[1]) if sys.argv[1:] else box()
