"""`falconet.load`: a model for a Python program, with no service and no broker."""
