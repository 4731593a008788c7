"""Which entries of the caches a set of models needs. Nothing here uses the network."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from os.path import realpath
from pathlib import Path

from falconet.errors import ModelError, StorageError
from falconet.files import locked, replace_file
from falconet.model_store.entry import STORE, recorded_fingerprint
from falconet.model_store.formats import is_checkpoint
from falconet.model_store.store import conversion_key, read_local

FILE_NAME = "needed-models.json"
FORMAT = 1


@dataclass
class Needs:
    keys: set[str] = field(default_factory=set)
    """Of the downloads."""
    paths: set[Path] = field(default_factory=set)
    """Of the local models and labels. They are hashed only when something may be pruned."""

    def __or__(self, other: "Needs") -> "Needs":
        return Needs(self.keys | other.keys, self.paths | other.paths)

    def resolve(self, state_dir: Path) -> tuple[set[str], set[str]]:
        """The keys of all entries in the store, and the fingerprints of all models.

        A local model that cannot be read is left out. What is made from it needs no network.
        """
        keys, fingerprints, store = set(self.keys), set(), Path(realpath(state_dir / STORE))
        for path in self.paths:
            if (target := Path(realpath(path))).is_relative_to(
                store
            ):  # as `models fetch` prints it
                keys.update(target.relative_to(store).parts[:1])
            with suppress(ModelError, OSError):
                local = read_local(path, None)
                fingerprints.add(local.fingerprint)
                if is_checkpoint(local.path):
                    keys.add(conversion_key(local))
        stored = (recorded_fingerprint(state_dir / STORE / key) for key in keys)
        return keys, fingerprints | set(filter(None, stored))


def write_needs(folder: Path, needs: Needs) -> None:
    """For the other agents that share the state folder. Raises StorageError."""
    data = {"format": FORMAT, "keys": sorted(needs.keys), "paths": sorted(map(str, needs.paths))}
    content, file = json.dumps(data, indent=1).encode(), folder / FILE_NAME
    with suppress(OSError):
        if file.read_bytes() == content:
            return
    try:
        with locked(folder):
            replace_file(file, content)
    except OSError as error:
        raise StorageError(f"cannot write {file}: {error.strerror}") from None


def read_needs(folder: Path) -> Needs:
    """Raises StorageError."""
    file = folder / FILE_NAME
    try:
        data = json.loads(file.read_bytes())
        if data["format"] != FORMAT:
            raise StorageError(f"{file} was written by another release of falconet")
        return Needs(set(map(str, data["keys"])), set(map(Path, data["paths"])))
    except (FileNotFoundError, NotADirectoryError):
        return Needs()
    except OSError as error:
        raise StorageError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, TypeError, KeyError):
        raise StorageError(f"{file} is damaged") from None
