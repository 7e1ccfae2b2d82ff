name: CI

on: [push, pull_request]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        # 3.11 resolves to scanpy 1.11 and pandas 2, and 3.13 to their current releases.
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run
        env:
          # torch's default wheel brings gigabytes of CUDA libraries that the runner cannot use.
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
