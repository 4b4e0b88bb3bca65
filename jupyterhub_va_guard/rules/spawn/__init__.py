"""One spawn as a pure state machine. `step.py` has the table of docs/rules.md, row by row."""
