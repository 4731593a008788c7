"""Steps for the scenarios that `run_output` runs."""

import asyncio

from rig import eventually


def event(number, kind="entered", **fields):
    return {"id": f"{number:032x}", "camera": "cam", "type": kind, "n": number} | fields


def send(sink, numbers, **fields):
    for number in numbers:
        sink.event(event(number, **fields))


def delivering(numbers, **fields):
    async def scenario(sink):
        send(sink, numbers, **fields)
        await sink.flush()

    return scenario


async def until(condition):
    return await asyncio.to_thread(eventually, condition)


async def problem(sink, words):
    """Waits for a problem with these words, and returns it."""
    return await until(lambda: next((text for text in sink.problems if words in text), None))
