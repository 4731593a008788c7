"""The bounds of held packets, and the clock that gives them their times."""

import pytest

from falconet.video.packet_buffer import MAX_HELD_PACKETS, PacketBuffer, TimedPacket
from falconet.video.stream_clock import StreamClock


def filled(count, gop, size=100, **limits):
    """Ten packets a second."""
    buffer = PacketBuffer(**limits)
    for n in range(count):
        buffer.extend([TimedPacket(None, n / 10, 0, size, n % gop == 0)])
    return buffer


def test_it_holds_the_seconds_and_the_keyframe_before_them():
    buffer = filled(105, gop=20, seconds=3)
    assert buffer.keyframe_before(5.9) is None
    assert [one.number for one in buffer.since(buffer.keyframe_before(7.4))] == [*range(60, 105)]
    assert (buffer.bytes, buffer.get(59), buffer.get(105)) == (4500, None, None)


def test_the_byte_limit_drops_whole_gops():
    buffer = filled(105, gop=20, max_bytes=4000)
    assert (buffer.bytes, buffer.keyframe_near(0).number) == (2500, 80)


def test_of_a_gop_over_the_limit_only_the_newest_packets_stay():
    buffer = filled(105, gop=1000, max_bytes=4000)
    assert (buffer.bytes, buffer.keyframe_before(99), buffer.get(104).time) == (4000, None, 10.4)
    assert filled(3000, gop=5000, size=1).bytes == MAX_HELD_PACKETS


@pytest.mark.parametrize("jump", [-3600, -0.5, 47721])
def test_time_goes_on_across_a_jump_in_the_timestamps(jump):
    clock = StreamClock(interval=1 / 25)
    times = [clock.advance(n / 10 + jump * (n >= 20), n % 10 == 0, 50 + n / 10) for n in range(40)]
    assert times == pytest.approx([n / 10 for n in range(40)])
    assert (clock.interval, clock.origin) == pytest.approx((0.1, 50))
    assert clock.has_jumped


def test_b_frames_and_a_first_packet_without_a_timestamp_are_no_jumps():
    clock, order = StreamClock(interval=0.1), [1, 4, 2, 3, 7, 5, 6, 10, 8, 9, 13, 11, 12]
    assert clock.advance(None, True) == 0
    times = [clock.advance(70 + n / 10, False) for n in order]
    assert times == pytest.approx([n / 10 for n in order])
    assert clock.interval == pytest.approx(0.1)
    assert not clock.has_jumped
    assert clock.exact_from == times[0]


def test_the_origin_ignores_late_packets_and_follows_a_clock_that_drifts():
    clock = StreamClock(interval=0.1)
    for n in range(6000):
        clock.advance(n / 10, False, arrived=50 + n / 10 * 1.001 + 0.09 * (n % 7 > 0))
    assert clock.origin == pytest.approx(50.6, abs=0.025)
