"""Makes INT8 models from a camera's frames, in a child process."""

import asyncio
import importlib.util
import shutil
import uuid
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from falconet.children import child_process
from falconet.errors import ConfigError, ModelError, StorageError
from falconet.families.base import Family
from falconet.families.inputs import ModelInput
from falconet.model_store.entry import ModelFile

LAYERS = ("deep", "trunk", "all")
"""Which layers become INT8; see quantizer.py."""


def need_nncf() -> None:
    if importlib.util.find_spec("nncf") is None:
        raise ConfigError(
            "--precision int8 needs NNCF: pip install 'falconet[int8]'; for the Debian package, "
            "see Plugins in docs/install.md"
        )


def weight_bits(kind: str, cpu_flags: Collection[str]) -> int:
    """An x86 without VNNI adds two products in 16 bits, which full weights can overflow."""
    lacks_vnni = cpu_flags and not any("vnni" in flag for flag in cpu_flags)
    return 7 if kind == "cpu" and lacks_vnni else 8


def _write_samples(family: Family[Any, Any], inputs: Sequence[ModelInput], folder: Path) -> None:
    folder.mkdir(parents=True)
    for number, given in enumerate(inputs):
        tensors = family.preprocess(given)
        arrays: dict[str, Any] = {
            name: np.empty(shape, kind) for name, kind, shape in tensors.layout
        }
        tensors.write(arrays)
        np.savez(folder / f"{number:04}.npz", **arrays)


async def quantize(
    file: ModelFile,
    family: Family[Any, Any],
    inputs: Sequence[ModelInput],
    layers: str,
    bits: int,
    folder: Path,
) -> str:
    """The name of the new model in `folder`. Raises FalconetError."""
    # A unique name, so that a running service never confuses it with the model that it replaces.
    name, samples = f"{layers}-{uuid.uuid4().hex[:12]}.xml", folder / "samples"
    source = file.path.parent if file.format == "savedmodel" else file.path
    arguments = map(str, (source, samples, folder / name, layers, bits))
    try:
        await asyncio.to_thread(_write_samples, family, inputs, samples)
        async with child_process("falconet.tools.tune.quantizer", *arguments) as child:
            await child.wait()
    except OSError as error:
        raise StorageError(f"cannot write to {folder}: {error.strerror}") from None
    finally:
        shutil.rmtree(samples, ignore_errors=True)
    if child.process.returncode:
        raise ModelError(f"NNCF {child.exit_description}")
    return name
