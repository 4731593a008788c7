"""A box of its own: real systemd, journald and D-Bus in namespaces, with an empty /etc and /var."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from rig import ROOT, eventually, need

_BARE = "[Unit]\nDefaultDependencies=no\n"
_UNITS = {
    "sysinit.target": _BARE,
    "multi-user.target": _BARE,
    "basic.target": f"{_BARE}Wants=systemd-journald.service dbus.service\nAfter=dbus.service",
    "systemd-journald.socket": f"""{_BARE}[Socket]
        ListenDatagram=/run/systemd/journal/socket
        ListenStream=/run/systemd/journal/stdout
        PassCredentials=yes""",
    "systemd-journald.service": f"""{_BARE}Requires=systemd-journald.socket
        After=systemd-journald.socket
        [Service]
        Type=notify
        ExecStart=/lib/systemd/systemd-journald
        StandardOutput=null
        FileDescriptorStoreMax=64""",
    "dbus.socket": f"{_BARE}[Socket]\nListenStream=/run/dbus/system_bus_socket",
    "dbus.service": f"""{_BARE}Requires=dbus.socket
        After=dbus.socket systemd-journald.service
        [Service]
        Type=notify
        NotifyAccess=main
        ExecStart=dbus-daemon --system --address=systemd: --nofork --nopidfile --systemd-activation""",
}
_ETC = {
    "passwd": "root:x:0:0::/root:/bin/sh\nmessagebus:x:100:100::/:/bin/false",
    "group": "root:x:0:\nmessagebus:x:100:",
    "hosts": "127.0.0.1 localhost",
    "systemd/journald.conf": "[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=",
    **{f"systemd/system/{name}": text for name, text in _UNITS.items()},
}
_NAMESPACES = ["--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup"]


class SystemdHost:
    """While it runs, the calling thread and all that it starts are on the box's own loopback."""

    def __init__(self, folder):
        need(os.geteuid() == 0, "needs root, for namespaces")
        need(shutil.which("systemctl") and shutil.which("dbus-daemon"), "apt install systemd dbus")
        for name, text in (_ETC | {"machine-id": uuid.uuid4().hex}).items():
            file = folder / "etc" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text + "\n")
        shutil.copy("/etc/ld.so.cache", folder / "etc")
        self._start("boot_box.sh", folder / "etc", ROOT, sys.prefix, sys.base_prefix)

    def _start(self, script, *arguments):
        with ExitStack() as stack:
            self._boot(stack, [Path(__file__).with_name(script), *arguments])
            self.stop = stack.pop_all().close

    def _boot(self, stack, script):
        group = stack.enter_context(_control_group())
        join = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
        unshare = ["unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
        outer = psutil.Popen([*join, *unshare, *script], cwd="/", stdin=subprocess.DEVNULL)
        stack.callback(outer.wait)
        stack.callback(outer.kill)
        self.pid = eventually(outer.children)[0].pid
        eventually(lambda: outer.poll() is not None or psutil.Process(self.pid).name() == "systemd")
        assert outer.poll() is None, "the box did not boot"
        # What follows writes to /etc: it must not be the machine's.
        assert not self.path("/etc").samefile("/etc")
        eventually(
            lambda: not self.run("systemctl", "is-active", "basic.target", check=False).returncode
        )
        stack.enter_context(_network_of(self.pid))

    def path(self, inside):
        return Path(f"/proc/{self.pid}/root{inside}")

    def write(self, inside, content, mode=0o644):
        file = self.path(inside)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        file.chmod(mode)

    def run(self, *command, check=True):
        done = subprocess.run(
            ["nsenter", f"--target={self.pid}", *_NAMESPACES, *map(str, command)],
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def show(self, name):
        return self.run("systemctl", "show", "--value", "-p", name, "falconet").stdout.strip()

    def journal(self, *matches):
        lines = self.run("journalctl", "--all", "-o", "json", *matches).stdout.splitlines()
        return [json.loads(line) for line in lines]


class BootedDebian(SystemdHost):
    """A Debian root in `folder`, booted by its own systemd. It sees no file of this machine."""

    def __init__(self, folder):
        self._start("boot_root.sh", folder)


@contextmanager
def _control_group():
    """systemd takes over the group that it starts in."""
    trees = [p.mountpoint for p in psutil.disk_partitions(all=True) if p.fstype == "cgroup2"]
    group = Path(need(trees, "needs cgroup2")[0], f"falconet-test-{uuid.uuid4().hex[:8]}")
    group.mkdir()

    def removed():
        for folder, _, _ in os.walk(group, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()
        return not group.exists()

    try:
        yield group
    finally:
        eventually(removed)


@contextmanager
def _network_of(pid):
    setns = ctypes.CDLL(None).setns
    with Path("/proc/thread-self/ns/net").open() as own, Path(f"/proc/{pid}/ns/net").open() as its:
        assert setns(its.fileno(), 0) == 0
        try:
            yield
        finally:
            assert setns(own.fileno(), 0) == 0
