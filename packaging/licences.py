"""The package's copyright file: every bundled part, its licence, and where its text is."""

import json
import re
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from runtime import SITE

from falconet.systemd.shipped import PACKAGE_PREFIX

_LICENCE_FILE = re.compile(r"licen[cs]e|copying|notice", re.IGNORECASE)


def write(docs: Path, conda: Path, prefix: Path) -> None:
    introduction = (Path(__file__).with_name("debian") / "copyright").read_text()
    lines = [introduction, "From conda-forge. The texts are in licenses/, beside this file.\n"]
    lines += _conda_packages(conda, prefix, docs / "licenses")
    lines.append(f"\nFrom PyPI. The paths are under {PACKAGE_PREFIX / SITE}.\n")
    lines += _wheels(prefix / SITE)
    (docs / "copyright").write_text("\n".join(lines) + "\n")


def _conda_packages(conda: Path, prefix: Path, texts: Path) -> Iterator[str]:
    """Only those of which a file was kept."""
    for file in sorted(conda.glob("conda-meta/*.json")):
        package = json.loads(file.read_text())
        kept = (prefix / name for name in package["files"] if not name.startswith(SITE))
        if any(path.is_file() and path.resolve() == path for path in kept):
            source = Path(package["extracted_package_dir"], "info/licenses")
            if source.exists():
                shutil.copytree(source, texts / package["name"])
            yield f"{package['name']} {package['version']}: {package['license']}"


def _wheels(site: Path) -> Iterator[str]:
    for wheel in sorted(metadata.distributions(path=[str(site)]), key=lambda w: w.name.lower()):
        about = wheel.metadata
        classifiers = [c for c in about.get_all("Classifier", []) if c.startswith("License ::")]
        licence = (
            about.get("License-Expression")
            or ", ".join(classifier.rpartition(":: ")[2] for classifier in classifiers)
            or about.get("License", "").partition("\n")[0]
        )
        yield f"{wheel.name} {wheel.version}: {licence or 'see its text'}"
        for file in wheel.files or ():
            if _LICENCE_FILE.search(file.name) and file.suffix != ".py" and (site / file).exists():
                yield f"    {file}"
