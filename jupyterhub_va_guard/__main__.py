"""`python -m jupyterhub_va_guard`, for a wheel that is mounted and not installed."""

from .cli.main import main

main()
