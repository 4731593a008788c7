"""Run a module so that it cannot outlive its parent: `-m falconet_drivers.tether PID MODULE ARG…`.

Watching a pipe would not do: a child that hangs in vendor code with the GIL held reads nothing.
The kernel's parent-death signal needs no help from the child.
"""

import ctypes
import os
import runpy
import signal
import sys

PR_SET_PDEATHSIG = 1  # linux/prctl.h


def main() -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot tie this process to its parent")
    parent, module = int(sys.argv[1]), sys.argv[2]
    if os.getppid() != parent:  # it died before the tie was made
        sys.exit(1)
    del sys.argv[1:3]
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
