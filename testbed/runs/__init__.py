"""What `make` runs on the test bed besides the tests, one run a module or package."""
