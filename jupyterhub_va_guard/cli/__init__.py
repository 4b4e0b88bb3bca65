"""The va-guard command."""
