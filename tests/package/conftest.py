"""The packages under test are the newest in dist/, from scripts/build-deb."""

import shutil
import subprocess
from functools import cache

import pytest

from rig import ROOT, need


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    """For an architecture: the package, and a later release that is made from it."""
    folder = tmp_path_factory.mktemp("packages")

    @cache
    def of(architecture):
        built = need([*ROOT.glob(f"dist/falconet_*_{architecture}.deb")], "run scripts/build-deb")
        package = max(built, key=lambda file: file.stat().st_mtime)
        return package, later_release(package, folder / architecture)

    yield of
    shutil.rmtree(folder)


def later_release(package, tree):
    """It calls itself 99.0, and has one more module."""
    subprocess.run(["dpkg-deb", "--raw-extract", package, tree], check=True)
    (site,) = tree.glob("usr/lib/falconet/lib/python*/site-packages")
    (site / "falconet/added.py").touch()
    versioned = [tree / "DEBIAN/control", *site.glob("falconet-*/METADATA")]
    subprocess.run(["sed", "-i", "s/^Version: .*/Version: 99.0/", *versioned], check=True)
    later = tree.with_suffix(".deb")
    subprocess.run(["dpkg-deb", "-Znone", "--build", tree, later], check=True, capture_output=True)
    shutil.rmtree(tree)
    return later
