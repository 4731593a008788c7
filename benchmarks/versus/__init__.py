"""falconet and its peers side by side. `python -m benchmarks.versus --help` tells how to run it."""
