name: Release

on:
  push:
    tags: ["v*"]
  # Builds the binaries without publishing them.
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    # Each platform builds on itself, so that the build can load the binary and check its SIMD features.
    strategy:
      fail-fast: false
      matrix:
        include:
          # A binary needs the glibc that it was built with, so Linux builds in an older container.
          - {runner: ubuntu-24.04, container: "ubuntu:22.04"}
          - {runner: ubuntu-24.04-arm, container: "ubuntu:22.04"}
          - {runner: macos-15}
          - {runner: macos-15-intel}
          - {runner: windows-2022}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      MACOSX_DEPLOYMENT_TARGET: "13.3"
    steps:
      - if: matrix.container
        run: apt-get update && apt-get install --yes build-essential cmake curl git libclang-dev
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: dtolnay/rust-toolchain@stable
      - run: npm ci --ignore-scripts
      - run: npm run build
      - uses: actions/upload-artifact@v4
        with:
          name: binding-${{ matrix.runner }}
          path: foretoken.*.node
          if-no-files-found: error

  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: .ci/run

  publish:
    if: github.ref_type == 'tag'
    needs: [build, test]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      # npm's trusted publishing. It cannot create a package: docs/platforms.md says how to prepare the six.
      id-token: write
    env:
      npm_config_access: public
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - uses: actions/download-artifact@v4
        with:
          path: artifacts
      - run: npm ci --ignore-scripts
      - run: npx tsx scripts/dist.ts
      - run: npm pkg set "repository.type=git" "repository.url=git+${GITHUB_SERVER_URL}/${GITHUB_REPOSITORY}.git"
      - run: npx napi create-npm-dirs && npx napi artifacts
      - name: Publish the platform packages, and list them as optional dependencies
        run: npx napi pre-publish --tag-style npm --no-gh-release
      - name: Publish the main package, without a binary
        run: rm -f ./*.node && npm publish --ignore-scripts
