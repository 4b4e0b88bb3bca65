"""`make search`: every sequence of events around one machine, through the real rules."""
