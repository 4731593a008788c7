"""The files that `falconet service install` writes, and their paths."""

from pathlib import Path

FOLDER = Path(__file__).with_name("files")
"""In the repository a link to the top-level systemd/; a wheel holds the files themselves."""

UNIT = Path("/etc/systemd/system/falconet.service")
USERS = Path("/etc/sysusers.d/falconet.conf")
UDEV_RULES = [Path("/etc/udev/rules.d", file.name) for file in sorted(FOLDER.glob("*.rules"))]
CONFIG = Path("/etc/falconet/falconet.yaml")
CREDENTIALS = Path("/etc/falconet/credentials")

# The Debian package has its own unit, user and udev rules, under /usr/lib.
PACKAGE_PREFIX = Path("/usr/lib/falconet")
PACKAGE_UNIT = Path("/usr/lib/systemd/system/falconet.service")
CREDENTIALS_DROP_IN = Path("/etc/systemd/system/falconet.service.d/10-credentials.conf")


def text_of(place: Path) -> str:
    name = "falconet.sysusers" if place == USERS else place.name
    return (FOLDER / name).read_text(encoding="utf-8")
