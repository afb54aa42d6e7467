name: test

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
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # the upgrade tests run earlier releases, taken from the history
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11" # the oldest that pyproject.toml allows
          cache: pip
          cache-dependency-path: requirements*.txt
      - name: Install promtool and a registry, without which their tests are skipped
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq prometheus docker-registry
      - run: make test
