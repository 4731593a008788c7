"""Asks ONVIF devices for their streams."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import aiohttp
from onveef import envelopes, parsers

from falconet.errors import CameraError
from falconet.tools.cameras import found
from falconet.tools.cameras.found import Channel, Login, OnvifDevice, Profile, Stream
from falconet.tools.cameras.soap import RequestFailedError, SoapClient
from falconet.urls import Url

MAX_PROFILES = 512
MAX_PARALLEL_DEVICES = 32
DEVICE_TIMEOUTS = 12  # all requests to one device may take this many times the timeout of one
MAX_CLOCK_ERROR_SECONDS = 60

_HTTP = ("http", "https")
# onveef asks for all parts of a profile. The audio part crashes onvif_simple_server.
_VIDEO_PROFILES = (
    "<trt2:GetProfiles><trt2:Type>VideoSource</trt2:Type><trt2:Type>VideoEncoder</trt2:Type>"
    "</trt2:GetProfiles>"
)
_PROFILE_TAG = re.compile(r"<(?:[^\s<>:/]{1,64}:)?Profiles[\s/>]")


async def ask_all(devices: Sequence[OnvifDevice], login: Login | None, seconds: float) -> None:
    """Fills in each device. One that fails gets a problem, and does not delay the others.

    `seconds` is the time for one answer.
    """
    slots = asyncio.Semaphore(MAX_PARALLEL_DEVICES)
    limit = DEVICE_TIMEOUTS * seconds

    async def ask(device: OnvifDevice) -> None:
        # A new connection each time: cameras close idle ones without notice.
        connector = aiohttp.TCPConnector(force_close=True)
        async with slots, aiohttp.ClientSession(connector=connector) as session:
            try:
                async with asyncio.timeout(limit):
                    await _fill_in(device, SoapClient(session, login, seconds), login)
            except TimeoutError:
                device.problems.append(f"it did not finish within {limit:g} s; raise --timeout")
            except CameraError as error:
                device.problems.append(str(error))
        correct_hosts(device)

    await asyncio.gather(*map(ask, devices))


async def _fill_in(device: OnvifDevice, client: SoapClient, login: Login | None) -> None:
    await client.read_clock(device.url)
    if abs(client.clock_offset) > MAX_CLOCK_ERROR_SECONDS:
        way = "ahead of" if client.clock_offset > 0 else "behind"
        device.notes.append(f"its clock is {abs(client.clock_offset):.0f} s {way} this box's")
    with suppress(RequestFailedError):
        answer = await client.ask(device.url, envelopes.device_get_information())
        about = parsers.parse_device_information(answer)
        model = f"{about.get('Manufacturer', '')} {about.get('Model', '')}"
        device.model = found.plain(model, login)
    media, is_media2, profiles = await _profiles(client, device.url)

    async def stream_of(profile: Profile) -> Stream:
        request = envelopes.media_get_stream_uri(
            profile_token=profile.token, use_media2=is_media2, protocol2="RTSP"
        )
        uri = parsers.parse_stream_uri(await client.ask(media, request))
        if not (url := found.url_from_device(uri, ("rtsp", "rtsps"))):
            raise RequestFailedError("GetStreamUri gave no valid RTSP URL")
        return Stream(url, profile)

    channels = found.by_channel(profiles)
    device.channel_count = len(channels)
    for number, channel in enumerate(channels, 1):
        largest, smaller = found.main_and_substream(channel)
        try:
            main, substream = await stream_of(largest), None
        except RequestFailedError as error:
            device.problems.append(f"channel {number}: {error}")
            continue
        try:
            substream = await stream_of(smaller) if smaller else None
        except RequestFailedError as error:
            device.notes.append(f"channel {number} has no substream: {error}")
        if substream and substream.url == main.url:
            substream = None
        device.channels.append(Channel(number, main, substream))


async def _profiles(client: SoapClient, device: Url) -> tuple[Url, bool, list[Profile]]:
    """The media service, whether it is Media2, and its profiles with video."""
    services: dict[str, str] = {}
    with suppress(RequestFailedError):  # ONVIF 1 lacks it
        services = parsers.parse_services(await client.ask(device, envelopes.device_get_services()))
    if not services.keys() & {"media", "media2"}:
        answer = await client.ask(device, envelopes.device_get_capabilities())
        services = parsers.parse_capabilities(answer)
    own = found.url_from_device(services.get("device", ""), _HTTP)
    failure = RequestFailedError("it offers no video stream by ONVIF")
    for key in ("media2", "media"):  # the older service cannot describe H.265
        if named := found.url_from_device(services.get(key, ""), _HTTP):
            url, is_media2 = found.service_url(named, own, device), key == "media2"
            request = (
                _VIDEO_PROFILES if is_media2 else envelopes.media_get_profiles(use_media2=False)
            )
            try:
                answer = await client.ask(url, request)
                if profiles := parse_profiles(answer):
                    return url, is_media2, profiles
            except RequestFailedError as error:
                failure = error
    raise failure


def parse_profiles(answer: str) -> list[Profile]:
    # Counted first, because the parser searches the whole of each profile, also of nested ones.
    count = len(_PROFILE_TAG.findall(answer))
    if count > MAX_PROFILES:
        raise CameraError(f"it lists {count} profiles, and the limit is {MAX_PROFILES}")
    try:
        parsed = parsers.parse_profiles(answer) if count else []
    except OverflowError:
        raise RequestFailedError("GetProfiles gave a number that is not finite") from None
    return [profile for each in parsed[:MAX_PROFILES] if (profile := found.profile_of(each))]


def correct_hosts(device: OnvifDevice) -> None:
    """Leaves only streams at the host that was reached, since they will be sent the login.

    One other host is the device's old or inner address. Several are the cameras behind a recorder,
    and their paths would give a wrong picture at the recorder itself.
    """
    host, channels, device.channels = device.url.host, device.channels, []
    named = {s.url.host for c in channels for s in (c.main, c.substream) if s}
    is_recorder = len({channel.main.url.host for channel in channels}) > 1

    def moved(stream: Stream) -> Stream:
        return replace(stream, url=replace(stream.url, host=host))

    for channel in channels:
        if is_recorder and (other := channel.main.url.host) != host:
            device.problems.append(
                f"channel {channel.number} is at another host; to use it, name {other}"
            )
        else:
            substream = moved(channel.substream) if channel.substream else None
            device.channels.append(Channel(channel.number, moved(channel.main), substream))
    if not is_recorder and (others := sorted(named - {host})):
        device.notes.append(f"it gives {others[0]} as its host; {host} is used instead")
