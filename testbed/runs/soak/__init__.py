"""`make soak`: seeded random users and faults, judged by the test bed's truth."""
