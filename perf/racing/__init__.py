"""The parts of perf/peers.py."""
