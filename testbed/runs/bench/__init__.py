"""`make bench`: the guard beside plain KubeSpawner. docs/measurements.md gives the method."""
