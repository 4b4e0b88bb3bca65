"""All reads and writes of the Kubernetes API."""
