name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests-and-lint:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      # With no GPU, nox takes the CPU build of torch from here, which saves gigabytes.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11" # the oldest that is supported
          cache: pip
          cache-dependency-path: pyproject.toml
      - run: .ci/run
