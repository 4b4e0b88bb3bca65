"""The twin run: each seeded situation is played on plain KubeSpawner and on the guard."""
