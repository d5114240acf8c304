name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  PIP_NO_CACHE_DIR: "1" # the cache would hold a second copy of NVIDIA's wheels

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    container:
      # Warnings fail this build, so it needs a fixed compiler: Debian 12's, the oldest that is supported.
      image: python:3.11-bookworm
      options: --init
      volumes:
        - /usr/local/lib/android:/unused/android
        - /usr/share/dotnet:/unused/dotnet
    steps:
      - name: Make room for torch and its CUDA libraries
        run: find /unused -mindepth 2 -delete
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Let git read a checkout that the runner's user owns
        run: git config --system safe.directory '*'
      - run: .ci/run

  wheel:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: scripts/build-wheel build/dist
      - name: Try the wheel where there is no compiler
        run: |
          docker run --rm --volume "$PWD:/checkout:ro" --workdir /tmp python:3.12-slim sh -ec '
            pip install --only-binary :all: numpy /checkout/build/dist/*.whl
            ridgeline bench matmul --shape 64x64x64 --dtype fp16 --quick --out record.json
            python /checkout/python/tests/use_installed.py record.json'
      - uses: actions/upload-artifact@v6
        with:
          name: ridgeline-wheel
          path: build/dist/*.whl
          if-no-files-found: error
