"""Some benchmarks need libraries that falconet does not."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def optional_imports(command: str) -> Iterator[None]:
    """If an import in the block fails, the program ends with the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        sys.exit(f"this benchmark needs {error.name}; run:\n{command}")
