import pytest


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """Ultralytics' libraries would install packages, report usage and keep settings at home."""
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.chdir(tmp_path)
    for prefix in ("YOLO", "YOLOv5"):
        monkeypatch.setenv(f"{prefix}_AUTOINSTALL", "false")
        monkeypatch.setenv(f"{prefix}_VERBOSE", "false")
        monkeypatch.setenv(f"{prefix.upper()}_CONFIG_DIR", str(tmp_path))
