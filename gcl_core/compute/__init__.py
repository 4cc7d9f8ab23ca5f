"""Devices, memory, threads, process groups and matrix primitives. Nothing here knows about graphs."""
