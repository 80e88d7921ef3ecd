"""Tries what docs/limits.md states. `make test-limits` adds the tests marked `costly`."""
