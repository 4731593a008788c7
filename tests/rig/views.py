"""Made-up grey views for the tamper check."""

import cv2
import numpy as np

WIDTH, HEIGHT = 320, 180


def _view(seed):
    rng, picture = np.random.default_rng(seed), np.full((HEIGHT, WIDTH), 110, np.uint8)
    for _ in range(120):
        corners = rng.integers((WIDTH, HEIGHT)) + rng.integers(-35, 35, (3, 2))
        cv2.fillConvexPoly(picture, corners, int(rng.integers(30, 220)), cv2.LINE_AA)
    return picture.astype(float)


VIEW, OTHER = _view(1), _view(2)
COVER = cv2.GaussianBlur(_view(3), (0, 0), 25)


def noisy(picture, number, sigma=2):
    """Each number gives other sensor noise."""
    noise = np.random.default_rng(number).standard_normal(picture.shape, np.float32)
    return np.clip(picture + sigma * noise + 0.5, 0, 255).astype(np.uint8)


def with_clock(picture, seconds):
    return cv2.putText(picture, f"2026-03-01 Gate {seconds:06}", (4, 16), 0, 0.5, 255, 2)
