"""Checks against real servers. As a package, its names cannot clash with tests/bench."""
