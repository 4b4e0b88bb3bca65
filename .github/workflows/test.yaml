name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the tests of an upgrade take the last release from git
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # For promtool. The runner's image has Chromium.
      - run: sudo apt-get update && sudo apt-get install --yes prometheus
      - run: make test
      - run: make exhaustive
      - run: make smoke HUB=newest KUBERNETES=1.30

  real:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install --yes python3-venv
      - run: sudo make real
