"""A bare Debian in a folder: apt, and only what the package's Depends add. arm64 runs under qemu.

Each command runs in a user namespace of its own. Since Linux 6.7 such a namespace has its own
binfmt_misc, so qemu is never registered for the machine. An older kernel refuses the mount.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from rig import ROOT, need

CACHE = ROOT / ".tools/deb"
# The start of an AArch64 ELF file, and its mask. F keeps qemu open, so it works in a chroot.
_BINFMT = (
    r":arm64:M::\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00"
    r":\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff:{}:F"
)
_REGISTER = """
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    printf %s "$0" >/proc/sys/fs/binfmt_misc/register
    exec "$@"
"""
_ENTER = """
    mount -t proc none "$0/proc"
    mount --rbind /sys "$0/sys"
    mount -t tmpfs -o mode=755 none "$0/dev"
    for node in null zero random urandom; do
        touch "$0/dev/$node" && mount --bind "/dev/$node" "$0/dev/$node"
    done
    mkdir -m 1777 "$0/dev/shm"
    [ ! -e "$0/cpuinfo" ] || mount --bind "$0/cpuinfo" "$0/proc/cpuinfo"
    exec chroot "$0" "$@"
"""
# qemu 7 shows the host's /proc/cpuinfo, on which ONNX Runtime crashes. This is a Cortex-A76.
_CORE = """processor\t: {}
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm asimddp
CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0b\nCPU revision\t: 1

"""
_VARIABLES = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8", "QEMU_CPU": "cortex-a76"}


class DebianRoot:
    """A new copy in `folder`. Its commands use the network of the calling thread."""

    def __init__(self, folder, suite, architecture):
        self.folder, self.architecture = folder, architecture
        subprocess.run(["cp", "-a", bootstrapped(suite, architecture), folder], check=True)
        if architecture == "arm64":
            self.write("/cpuinfo", "".join(map(_CORE.format, range(os.cpu_count()))))

    def path(self, inside):
        return self.folder / str(inside).lstrip("/")

    def write(self, inside, content, mode=0o644):
        file = self.path(inside)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        file.chmod(mode)

    def run(self, *command, check=True):
        enter = ["unshare", "--pid", "--fork", "--kill-child", "sh", "-ec", _ENTER, self.folder]
        done = _in_user_namespace([*enter, *command], self.architecture, _VARIABLES)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def stop(self):
        shutil.rmtree(self.folder)


def bootstrapped(suite, architecture, packages=("systemd-standalone-sysusers",)):
    """The cached root, with `packages` added. Only the first call needs a network."""
    need(os.geteuid() == 0, "needs root, for namespaces")
    need(shutil.which("mmdebstrap"), "apt install mmdebstrap debian-archive-keyring")
    root = CACHE / "roots" / "-".join([suite, architecture, *packages])
    if not root.exists():
        draft = root.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        root.parent.mkdir(parents=True, exist_ok=True)
        command = ["mmdebstrap", "--mode=root", "--variant=apt", "--skip=check/qemu"]
        command += [f"--architectures={architecture}", f"--include={','.join(packages)}"]
        done = _in_user_namespace([*command, suite, draft], architecture, os.environ | _VARIABLES)
        assert not done.returncode, done.stderr
        draft.rename(root)
    return root


def _static_qemu():
    """Unpacked and not installed, because its package registers it for the whole machine."""
    if not (CACHE / "qemu").exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            unpack = "apt-get -qq download qemu-user-static && dpkg-deb -x ./*.deb qemu"
            subprocess.run(["sh", "-c", unpack], cwd=scratch, check=True)
            Path(scratch, "qemu").rename(CACHE / "qemu")
    return CACHE / "qemu/usr/bin/qemu-aarch64-static"


def _in_user_namespace(command, architecture, env):
    if architecture == "arm64":
        command = ["sh", "-ec", _REGISTER, _BINFMT.format(_static_qemu()), *command]
    wait_for_ids = ["sh", "-c", 'echo && read -r _ && exec unshare --mount "$@"', "sh"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    words = ["unshare", "--user", *wait_for_ids, *map(str, command)]
    with subprocess.Popen(words, env=env, text=True, **pipes) as process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            for ids in ("uid_map", "gid_map"):
                Path(f"/proc/{process.pid}/{ids}").write_text("0 0 65536")
            output, errors = process.communicate("\n")
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, output, errors)
