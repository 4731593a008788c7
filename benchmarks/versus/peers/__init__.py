"""The peers. Each is a program that takes a `Job`, and uses nothing of falconet."""
