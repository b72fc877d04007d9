name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # The scripts install LLVM and the other packages only on Debian 12.
    container: rust:1.95-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
