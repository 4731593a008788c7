"""The regions on the page, in real Chromium."""

import pytest
from playwright.sync_api import expect

from rig import eventually, media
from rig.web_clients import HttpClient

REGION_PIXELS = """canvas => {
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext('2d');
    copy.drawImage(canvas, 0, 0);
    const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((red, n) => n % 4 === 0 && red > 240 && data[n + 1] < 140 && data[n + 2] > 200).length;
}"""


@pytest.mark.long
def test_a_button_shows_the_regions_of_a_camera_that_has_them(start, browse, blobs, tmp_path):
    pictures = [media.flat((0, 0, 0), 640, 360) for _ in range(40)]
    for n, picture in enumerate(pictures):
        picture[200:224, 100 + 4 * n : 124 + 4 * n] = media.RED
    camera = {"url": media.write_video(tmp_path / "far.mp4", pictures, rate=10)}
    cameras = {"close": camera | {"regions": "auto"}, "plain": camera}
    agent = start(cameras=cameras, models={"blobs": blobs}, http={"listen": 0})
    page = browse(HttpClient.of(agent).url)
    for overlay in 0, 1:
        expect(page.locator(".overlay").nth(overlay)).to_be_hidden()
    button, canvas = page.get_by_role("button", name="regions"), page.locator("canvas").first
    expect(button).to_have_text(["Show regions"])
    assert canvas.evaluate(REGION_PIXELS) == 0
    button.click()
    eventually(lambda: canvas.evaluate(REGION_PIXELS) > 50)
    expect(button).to_have_text("Hide regions")
    button.click()
    assert canvas.evaluate(REGION_PIXELS) == 0
