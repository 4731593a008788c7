"""A mouse or a finger on the first camera's picture. Points are fractions of the frame."""

import pytest


def spots(page, points):
    canvas = page.locator("canvas").first
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    return [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in points]


def click(page, *points):
    for spot in spots(page, points):
        page.mouse.click(*spot)


def drag(page, *points):
    start, end = spots(page, points)
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def tap(page, *points, slide=0):
    """The finger slides to the right by so many pixels before it lifts."""
    session = page.context.new_cdp_session(page)
    for x, y in spots(page, points):
        for kind, shifts in ("touchStart", [0]), ("touchMove", [slide]), ("touchEnd", []):
            touches = [{"x": x + shift, "y": y} for shift in shifts]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})
    session.detach()


def near(points):
    return [pytest.approx(point, abs=0.01) for point in points]
