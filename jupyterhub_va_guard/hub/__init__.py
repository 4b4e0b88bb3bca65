"""The parts that run inside the hub's process."""
