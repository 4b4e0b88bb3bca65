"""The guard in JupyterHub's own pages: /hub/va-guard, its JSON, and the banners. It only reads."""
