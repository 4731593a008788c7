"""The broker and the cameras that the config names. Nothing else is contacted."""

import asyncio
import shlex
import uuid
from contextlib import closing

import aiomqtt

from falconet.config.broker import MqttConfig
from falconet.errors import (
    BrokerLoginError,
    CameraError,
    CameraLoginError,
    CameraUnreachableError,
    ConfigError,
)
from falconet.mqtt.connection import connect
from falconet.mqtt.failures import ClientLogger, explain
from falconet.preprocess import Frame, crop_size
from falconet.sinks.mqtt_service import broker_of
from falconet.supervisor.updates.desired import STREAM_KEYS
from falconet.tasks import in_thread
from falconet.video.address import PORTS, Address
from falconet.video.decoded import KEY_FRAME_SECONDS, DecodedFrame
from falconet.video.reading import read
from falconet_drivers.checks import Finding, FixCommands, join_group

BROKER_SECONDS = 5.0


async def check_broker(config: MqttConfig, fixes: FixCommands) -> Finding:
    """Logs in and disconnects. It has its own client ID, so the service stays connected."""
    try:
        broker = broker_of(config)
    except ConfigError as error:
        return Finding("fault", "broker", str(error), fixes.edit("correct mqtt.tls"))
    if broker is None:
        return Finding("ok", "broker", "none is named, so the embedded one is used")
    client_log, name = ClientLogger(), f"falconet-doctor-{uuid.uuid4().hex[:7]}"
    try:
        async with (
            asyncio.timeout(3 * BROKER_SECONDS),  # for each protocol, and for the name look-up
            connect(broker, client_log, identifier=name, timeout=BROKER_SECONDS),
        ):
            return Finding("ok", "broker", f"{broker} accepts the connection")
    except (aiomqtt.MqttError, TimeoutError) as error:
        failure = explain(error, client_log)
    fix = _port_test(broker.host, broker.port, "start the broker, or correct mqtt.url")
    if isinstance(failure, BrokerLoginError):
        fix = fixes.edit("correct mqtt.username and mqtt.password, or mqtt.tls")
    elif "SSL" in str(failure):
        fix = fixes.edit(
            "correct mqtt.tls: ca for the broker's certificate, cert for this machine's"
        )
    return Finding("fault", "broker", f"{broker}: {str(failure) or 'no answer'}", fix)


async def check_camera(name: str, address: Address, fixes: FixCommands) -> list[Finding]:
    """One finding for each stream, and a warning if the substream saves nothing."""
    streams = zip(STREAM_KEYS, address.streams, strict=False)
    checked = await asyncio.gather(*(_check_stream(name, *stream, fixes) for stream in streams))
    findings = [finding for finding, _ in checked]
    pixels = [frame.width * frame.height for _, frame in checked if frame]
    if len(pixels) == 2 and pixels[1] >= pixels[0]:
        text = "its substream is not smaller than its url"
        fix = fixes.edit(f"swap cameras.{name}.url and cameras.{name}.substream, or correct them")
        findings.append(Finding("warning", f"camera {name}", text, fix))
    return findings


async def _check_stream(
    name: str, key: str, address: Address, fixes: FixCommands
) -> tuple[Finding, Frame | None]:
    # Longer than the reader's own limits, since the reader knows the cause.
    subject, seconds = f"camera {name}", 4 * address.timeout + KEY_FRAME_SECONDS + 5
    which = "" if key == "url" else f"{key}: "
    try:
        async with asyncio.timeout(seconds):
            frame = await in_thread("doctor", lambda: _first_frame(address))
        return Finding("ok", subject, f"{which}{address} gives pictures of {_size(frame)}"), frame
    except TimeoutError:
        failure = CameraError(f"{address} gave no picture within {seconds:g} s")
    except CameraError as error:
        failure = error
    text, place = f"{which}{failure}", address.location
    if address.is_device and "another program" in text:
        fix = f"sudo fuser -v {shlex.quote(str(place))}  # if it is falconet, nothing is wrong"
        return Finding("warning", subject, text, fix), None
    fix = _fix(f"cameras.{name}", key, address, failure, fixes)
    return Finding("fault", subject, text, fix), None


def _fix(key: str, stream: str, address: Address, failure: CameraError, fixes: FixCommands) -> str:
    text = str(failure).replace(str(address), "")
    if isinstance(failure, CameraUnreachableError) and address.scheme in PORTS:
        advice = f"switch the camera on, or correct {key}.{stream}"
        return _port_test(address.url.host, address.url.port or PORTS[address.scheme], advice)
    if address.is_device and "permission" in text:
        return join_group("video")
    if address.is_device and "format" in text:
        return f"v4l2-ctl -d {shlex.quote(str(address))} --list-formats-ext  # then correct {key}"
    if "needs libsrt" in text:
        return "sudo apt install libsrt1.5-gnutls"
    edits = {
        "MD5 only": f"allow MD5 only in the camera, or put its HTTP URL in {key}.{stream}",
        "passphrase": f"correct the streamid and passphrase in {key}.{stream}",
        "key frame": f"raise {key}.timeout, or have the camera send more key frames",
        "transport:": f"correct {key}.transport",
        "to be decoded by": f"fix the cause, or set {key}.decoder to auto",
        "this path": f"correct the path in {key}.{stream}; the camera's manual gives it",
    }
    what = "the user name and password in " if isinstance(failure, CameraLoginError) else ""
    usual = f"correct {what}{key}.{stream}"
    return fixes.edit(next((edit for words, edit in edits.items() if words in text), usual))


def _first_frame(address: Address) -> Frame:
    with closing(read(address)) as items:
        return next(item for item in items if isinstance(item, DecodedFrame)).frame


def _size(frame: Frame) -> str:
    stored, shown = f"{frame.width}x{frame.height}", "{:.0f}x{:.0f}".format(*crop_size(frame))
    return stored if shown == stored else f"{stored}, shown as {shown}"


def _port_test(host: str, port: int, advice: str) -> str:
    return f"nc -vz {shlex.quote(host)} {port}  # {advice}"
