"""A small disk that can really be full or read-only: a tmpfs in a mount namespace of its own."""

import errno
import shutil
import subprocess
from pathlib import Path

from rig import need

_HOLD = 'mount -t tmpfs -o "size=$1" tmpfs "$0" && echo mounted && read -r _'


class SmallDisk:
    """A command that starts with `prefix` finds it at `path`; this process finds it at `seen`."""

    def __init__(self, path, megabytes):
        need(shutil.which("unshare") and shutil.which("nsenter"), "needs util-linux")
        path.mkdir()
        self.path = path
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", _HOLD, path]
        self._holder = subprocess.Popen(
            [*command, f"{megabytes}m"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        need(self._holder.stdout.readline(), "needs leave to make a user and a mount namespace")
        holder = str(self._holder.pid)
        self.prefix = ["nsenter", "-t", holder, "--user", "--mount", "--preserve-credentials"]
        self.seen = Path(f"/proc/{holder}/root{path}")

    def fill(self):
        with (self.seen / "filler").open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 16))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self):
        (self.seen / "filler").unlink()

    def remount(self, how):
        """`ro` or `rw`. The kernel refuses `ro` while a file is open for writing."""
        command = ["mount", "-o", f"remount,bind,{how}", self.path]
        subprocess.run([*self.prefix, *command], check=True)

    def stop(self):
        self._holder.communicate()
