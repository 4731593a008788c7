"""From the flags of `cameras` and `init` to a login, a stream's location, or ONVIF devices."""

import getpass
import os
import signal
import sys
from argparse import Namespace
from pathlib import Path

from falconet.cli.cameras_arguments import PASSWORD_VARIABLE
from falconet.cli.signals import new_loop
from falconet.errors import CameraError, ConfigError
from falconet.tools.cameras.found import Login, OnvifDevice, device_url
from falconet.urls import Url
from falconet.video.address import parse_location

MAX_LOGIN_BYTES = 256


def login_of(arguments: Namespace, user: str | None = None) -> Login | None:
    """`user` is the one in a URL."""
    # Workers inherit the environment.
    password = os.environ.pop(PASSWORD_VARIABLE, None)
    if not (user := user or arguments.user):
        if arguments.password_file:
            raise ConfigError("--password-file needs --user")
        return None
    if arguments.password_file:
        password = _read_password(arguments.password_file)
    elif password is None:
        password = _prompt(user)
    try:
        longest = max(len(user.encode()), len(password.encode()))
    except UnicodeEncodeError:
        raise ConfigError("the user name and the password must be UTF-8 text") from None
    if longest > MAX_LOGIN_BYTES or set(user + password) & set("\0\r\n"):
        raise ConfigError(f"a user name or password is one line of at most {MAX_LOGIN_BYTES} bytes")
    return Login(user, password)


def _read_password(name: str) -> str:
    if name == "-" and sys.stdin.isatty():
        raise ConfigError("leave out --password-file -, so that the password is not shown")
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            content = file.read(2 * MAX_LOGIN_BYTES)
    except OSError as error:  # the name is not quoted, since it may be the password by mistake
        raise ConfigError(f"cannot read the password file: {error.strerror}") from None
    # A wrong password would count towards locking the camera's account.
    return content.decode("utf-8-sig", errors="surrogateescape").strip("\r\n")


def _prompt(user: str) -> str:
    if not (sys.stdin and sys.stdin.isatty()):
        raise ConfigError(
            "there is no terminal to ask for the password; give --password-file, or set "
            + PASSWORD_VARIABLE
        )
    # With the default action, Ctrl-C would leave the terminal without its echo.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return getpass.getpass(f"Password of {user}: ")
    except (EOFError, KeyboardInterrupt, UnicodeDecodeError):
        raise ConfigError("no password was read") from None
    finally:
        signal.signal(signal.SIGINT, earlier)


def location_of(text: str) -> Url | Path:
    try:
        return parse_location(text.strip(), Path.cwd())
    except ValueError as error:
        raise ConfigError(f"the camera's URL: {error}") from None


def with_login(location: Url | Path, login: Login | None) -> Url | Path:
    """A URL keeps a login of its own."""
    if login is None or isinstance(location, Path) or location.scheme == "srt":
        return location
    if location.password is not None or location.username not in (None, login.user):
        return location
    url = login.added_to(location)
    # Only parsing tells whether RTMP can carry this login.
    return location_of(url.reveal()) if url.scheme.startswith("rtmp") else url


def user_without_password(location: Url | Path) -> str | None:
    return location.username if isinstance(location, Url) and location.password is None else None


def find_devices(arguments: Namespace, login: Login | None) -> list[OnvifDevice]:
    from falconet.tools.cameras import multicast, onvif  # `probe` needs no ONVIF

    urls = [device_url(address) for address in arguments.addresses]
    # One that is named twice must not get a wrong password twice.
    unique = {(u.host.lower(), u.port or (443 if u.scheme == "https" else 80)): u for u in urls}
    if len(unique) > multicast.MAX_DEVICES:
        raise ConfigError(f"name at most {multicast.MAX_DEVICES} addresses")
    devices = [OnvifDevice(url) for url in unique.values()]
    if not devices:
        own = multicast.own_addresses(arguments.interface)
        print(f"Searching from {', '.join(own)}.", file=sys.stderr, flush=True)
        if not (devices := multicast.search(own, arguments.timeout, login)):
            raise CameraError(
                "no ONVIF device answered; switch ONVIF on in the cameras, or name their "
                "addresses, because multicast does not pass a router and a firewall may block it"
            )
    new_loop().run_until_complete(onvif.ask_all(devices, login, arguments.timeout))
    for device in devices:
        if device.problems and not (urls or multicast.is_in_own_network(device.url.host)):
            device.notes.append(
                "it is outside this box's networks; change its address, or give this box a second "
                "address near it with: sudo ip address add ADDRESS/24 dev INTERFACE"
            )
    return devices
