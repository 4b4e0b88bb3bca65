"""A real JupyterHub, and its users."""
