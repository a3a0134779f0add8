name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      # The tests run the program from throw-away folders, to which no AppArmor profile can be attached.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: sudo --preserve-env env "PATH=$PATH" .ci/run

  packages:
    strategy:
      matrix:
        machine: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.machine }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: scripts/package packages
      - name: Run the main job from the .deb, under its AppArmor profile
        run: |
          sudo apt-get install -y ./packages/*.deb
          cd "$(mktemp -d)" && git init -q
          sandtree run -- sh -c 'echo hello >hello.txt' && sandtree merge --rm && grep hello hello.txt
      - name: Run it from the wheel
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          python3 -m venv "$RUNNER_TEMP/venv" && "$RUNNER_TEMP/venv/bin/pip" install packages/*.whl
          cd "$(mktemp -d)" && git init -q && PATH=$RUNNER_TEMP/venv/bin:$PATH
          sandtree run -- sh -c 'echo hello >hello.txt' && sandtree merge --rm && grep hello hello.txt
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.machine }}
          path: packages
