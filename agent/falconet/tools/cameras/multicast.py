"""WS-Discovery: which ONVIF devices answer on this machine's networks.

onveef's own search misses networks without a default route, and forgets who sent an answer.
"""

import ipaddress
import select
import socket
import time
import uuid
from contextlib import ExitStack, suppress
from dataclasses import replace
from urllib.parse import unquote

import psutil
import structlog
from onveef import wsdiscovery

from falconet.errors import CameraError
from falconet.tools.cameras.found import DEVICE_PATH, Login, OnvifDevice, plain, url_from_device
from falconet.urls import Url

MAX_DEVICES = 256
ROUNDS = 3  # UDP loses packets
# A device must match all types of a probe, and many have only one of these.
TYPES = ("dn:NetworkVideoTransmitter", "tds:Device")
GROUP = wsdiscovery.WS_DISCOVERY_ADDRESS, wsdiscovery.WS_DISCOVERY_PORT


def own_addresses(interface: str | None) -> list[str]:
    """The IPv4 addresses to search from. Raises CameraError if there is none."""
    states = psutil.net_if_stats()
    usable = {
        name: [each.address for each in addresses if each.family == socket.AF_INET]
        for name, addresses in psutil.net_if_addrs().items()
        if (state := states.get(name.partition(":")[0]))  # eth0:1 is an alias
        and state.isup
        and "multicast" in state.flags
    }
    chosen = [a for name, own in usable.items() if interface in (None, name) for a in own]
    if not chosen:
        which = f"{interface} is not an interface that is" if interface else "no interface is"
        raise CameraError(f"{which} up, with multicast and an IPv4 address; see: ip address")
    return chosen


def is_in_own_network(host: str) -> bool:
    """A camera with its factory address answers a search, but often cannot be connected to."""
    return any(
        ipaddress.ip_address(host) in ipaddress.ip_interface(f"{a.address}/{a.netmask}").network
        for addresses in psutil.net_if_addrs().values()
        for a in addresses
        if a.family == socket.AF_INET and a.netmask
    )


def search(addresses: list[str], seconds: float, login: Login | None) -> list[OnvifDevice]:
    """Blocks for `seconds`. The login is not sent; it is only kept out of the devices' names."""
    answers = Answers(login)
    with ExitStack() as opened:
        sockets = [opened.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in addresses]
        for _ in range(ROUNDS):
            for sender, address in zip(sockets, addresses, strict=True):
                _send_probes(sender, address)
            end = time.monotonic() + seconds / ROUNDS
            while (left := end - time.monotonic()) > 0:
                for ready in select.select(sockets, [], [], left)[0]:
                    with suppress(OSError):
                        data, (host, _) = ready.recvfrom(65535, socket.MSG_DONTWAIT)
                        answers.add(data, host)
    return sorted(answers.devices, key=lambda d: (socket.inet_aton(d.url.host), d.url.port or 0))


def _send_probes(sender: socket.socket, address: str) -> None:
    try:
        # This also sets the packet's source address. The default TTL of 1 passes no router.
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(address))
        for types in TYPES:
            probe = wsdiscovery.build_probe(message_id=uuid.uuid4().urn, types=types)
            sender.sendto(probe.encode(), GROUP)
    except OSError as error:
        structlog.get_logger().warning("cannot search", address=address, reason=error.strerror)


class Answers:
    """Each device once, though it answers every probe, and may do so from several addresses."""

    def __init__(self, login: Login | None) -> None:
        self.devices: list[OnvifDevice] = []
        self._login = login
        self._hosts: dict[str, set[str]] = {}
        """By a device's ID: the hosts that it has named."""

    def add(self, data: bytes, sender: str) -> None:
        for match in wsdiscovery.parse_probe_matches(data.decode(errors="replace")):
            if "NetworkVideoTransmitter" not in match.types and "onvif:" not in str(match.scopes):
                continue  # printers and Windows use this protocol too
            named = [u for x in match.xaddrs if (u := url_from_device(x, ("http", "https")))]
            named.sort(key=lambda url: url.host != sender)
            url = replace(named[0], host=sender) if named else Url("http", sender, 80, DEVICE_PATH)
            if any(
                (d.url.host, d.url.port or 80) == (sender, url.port or 80) for d in self.devices
            ):
                continue
            # An ID alone is not enough: cheap cameras of one make may all have the same.
            hosts = {each.host for each in named}
            earlier = self._hosts.get(match.endpoint_reference, set())
            if len(hosts) > 1 and sender in hosts and hosts == earlier:
                continue
            if len(self.devices) == MAX_DEVICES:
                raise CameraError(f"over {MAX_DEVICES} devices answer; name the ones that you need")
            self._hosts[match.endpoint_reference] = hosts
            self.devices.append(OnvifDevice(url, plain(unquote(match.name), self._login)))
