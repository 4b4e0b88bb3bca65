"""Real Kubernetes servers and a real cloud controller on loopback, and ways to get in their way."""
