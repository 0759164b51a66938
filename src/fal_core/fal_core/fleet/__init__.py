"""The fleet algorithm: stream stage, sketches, rounds, relay and pool stage. It does no I/O."""
