"""What an H.264 or H.265 packet's NAL unit headers tell: mainly, whether other frames depend on it.

FFmpeg's keyframe flag is not enough. It is also set where an open GOP or an intra refresh begins,
and the frames that follow those still need earlier frames.
"""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import islice, takewhile
from typing import NamedTuple

MAX_UNITS = 64  # before the first slice; a few are usual

START = b"\x00\x00\x00\x01"
_START_CODE = re.compile(b"\x00\x00\x01(.)", re.DOTALL)


class NalRole(Enum):
    IDR = auto()
    """No frame from here on needs an earlier frame."""
    REFERENCE = auto()
    """Other frames may need it. Every packet of another codec counts as this."""
    NON_REFERENCE = auto()


class ParameterSets(NamedTuple):
    """What a decoder needs before a keyframe, each with start codes. The SPS holds the size."""

    vps: bytes = b""
    sps: bytes = b""
    pps: bytes = b""


def _h264_role(header: int) -> NalRole | None:
    """ITU-T H.264 table 7-1. None for a unit that is not a slice."""
    if header & 31 == 5:
        return NalRole.IDR
    if 1 <= header & 31 <= 4:
        return NalRole.REFERENCE if header >> 5 & 3 else NalRole.NON_REFERENCE
    return None


def _h265_role(header: int) -> NalRole | None:
    """ITU-T H.265 table 7-1. A higher temporal layer may need its "non-reference" pictures."""
    if (kind := header >> 1 & 63) >= 32:
        return None
    return NalRole.IDR if kind in (19, 20) else NalRole.REFERENCE


# For each codec: the role for each first byte of a header, and the index of the byte that ends in
# `lengthSizeMinusOne` in the configuration record of ISO 14496-15.
_CODECS = {
    "h264": (tuple(map(_h264_role, range(256))), 4),
    "hevc": (tuple(map(_h265_role, range(256))), 21),
}
# The mask for the type in the first byte of a header, and its values for the parameter sets.
_PARAMETER_SET_HEADERS = {
    "h264": (31, {7: "sps", 8: "pps"}),
    "hevc": (63 << 1, {32 << 1: "vps", 33 << 1: "sps", 34 << 1: "pps"}),
}


class NalParser:
    def __init__(self, codec: str, extradata: bytes | None) -> None:
        self._roles, at = _CODECS.get(codec, ((), 0))
        self._codec, self._extradata = codec, extradata or b""
        self._length_size = 0  # if it stays 0, start codes separate the units (Annex B)
        if extradata and len(extradata) > at and extradata[0] == 1:
            self._length_size = extradata[at] % 4 + 1

    def role(self, packet: memoryview) -> NalRole:
        """The role of the packet's first slice."""
        roles, size = self._roles, self._length_size
        if roles and size:
            at = 0
            for _ in range(MAX_UNITS):
                if at + size >= len(packet):
                    break
                if role := roles[packet[at + size]]:
                    return role
                at += size + int.from_bytes(packet[at : at + size])
        elif roles:
            for unit in islice(_START_CODE.finditer(packet), MAX_UNITS):
                if role := roles[unit[1][0]]:
                    return role
        return NalRole.REFERENCE

    def sps(self, packet: memoryview) -> bytes:
        """The sequence parameter sets before the packet's first slice."""
        return self.parameter_sets(packet, ParameterSets()).sps

    def parameter_sets(self, packet: memoryview, earlier: ParameterSets) -> ParameterSets:
        """`earlier`, with those that come before the packet's first slice in their place."""
        if not self._roles:
            return earlier
        units = takewhile(lambda unit: unit and not self._roles[unit[0]], self._units(packet))
        return self._replaced(earlier, islice(units, MAX_UNITS))

    def stated_parameter_sets(self) -> ParameterSets:
        """Those of the SDP or of the container."""
        data, none = memoryview(self._extradata), ParameterSets()
        if not self._roles:
            return none
        if self._length_size:
            return self._replaced(none, _record_units(data, self._codec))
        return self._replaced(none, self._units(data, with_last=True))

    def annex_b(self, packet: memoryview) -> bytes:
        """The packet with start codes between its units."""
        return START.join([b"", *self._units(packet)]) if self._length_size else bytes(packet)

    def _replaced(self, earlier: ParameterSets, units: Iterable[memoryview]) -> ParameterSets:
        mask, names = _PARAMETER_SET_HEADERS[self._codec]
        found: dict[str, bytes] = {}
        for unit in units:
            if unit and (name := names.get(unit[0] & mask)):
                found[name] = found.get(name, b"") + START + bytes(unit).rstrip(b"\0")
        return earlier._replace(**found)

    def _units(self, packet: memoryview, with_last: bool = False) -> Iterator[memoryview]:
        """With start codes, the last unit is usually left out. In a packet, that is a slice."""
        size, at = self._length_size, 0
        if not size:
            for code in _START_CODE.finditer(packet):
                if at:
                    yield packet[at : code.start()]
                at = code.start(1)
            if at and with_last:
                yield packet[at:]
            return
        while at + size < len(packet):
            start = at + size
            at = start + int.from_bytes(packet[at:start])
            yield packet[start:at]


def _record_units(record: memoryview, codec: str) -> Iterator[memoryview]:
    """The units in an avcC or hvcC record (ISO 14496-15). It may be cut short."""
    is_h264 = codec == "h264"
    at, arrays = (5, 2) if is_h264 else (23, int.from_bytes(record[22:23]))
    for array in range(arrays):
        if is_h264:  # the SPS, whose count has five bits, and then the PPS
            count, at = int.from_bytes(record[at : at + 1]) & (255 if array else 31), at + 1
        else:  # a byte for the type comes first
            count, at = int.from_bytes(record[at + 1 : at + 3]), at + 3
        for _ in range(min(count, MAX_UNITS)):
            start = at + 2
            at = start + int.from_bytes(record[at:start])
            yield record[start:at]
