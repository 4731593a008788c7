"""The worker process and its backends.

This package runs under whatever interpreter a vendor's SDK demands, so it keeps to Python 3.8 and
numpy 1.19, and imports only the standard library, numpy and the SDK of the backend in use.
"""
