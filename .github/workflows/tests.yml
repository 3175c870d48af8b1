# This workflow has not run yet. `.ci/run` is the check that every commit passes, on Linux.
name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.14", "3.15"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    env:
      MASKCOUNT_PRETRAINED_DIRECTORY: ${{ github.workspace }}/build/pretrained
      UV_PYTHON: ${{ matrix.python }}
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
      - uses: actions/cache@v4
        with:
          path: build/pretrained
          key: pretrained-${{ hashFiles('inference/pretrained.py') }}
      - name: Install Qt's system libraries
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y libegl1 libgl1 libxkbcommon0 fonts-dejavu-core
      - run: uv sync --locked
      - run: uv run maskcount download --all
      - run: uv run maskcount doctor --device cpu
      - run: uv run pytest
