"""The converter's command line: exit 0, or exit 2 with one line on stderr."""

import sys
from pathlib import Path

from falconet.convert.checkpoint import convert
from falconet.errors import ModelError


def main(arguments: list[str]) -> int:
    if len(arguments) != 2:
        print("usage: python -m falconet.convert CHECKPOINT_DIR OUTPUT.onnx", file=sys.stderr)
        return 2
    folder, output = map(Path, arguments)
    try:
        convert(folder, output)
    except ModelError as error:
        # Names from the checkpoint and texts from libraries may hold line breaks.
        print(" ".join(str(error).split()), file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
