import sys

from rig import ROOT

sys.path.append(str(ROOT))  # for benchmarks.counting
