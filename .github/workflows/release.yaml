# Builds, signs and publishes a release for each tag such as v0.1.0. docs/design/releasing.md describes it.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  arm64:
    runs-on: ubuntu-24.04-arm
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: .ci/release build
      - uses: actions/upload-artifact@v4
        with: {name: arm64, path: target/release-files/*-arm64.*, if-no-files-found: error}

  # It runs second, so that the krew manifest and the checksums cover both architectures.
  amd64:
    needs: arm64
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {name: arm64, path: target/release-files}
      - run: .ci/release build
      - uses: actions/upload-artifact@v4
        with: {name: release, path: target/release-files, if-no-files-found: error}

  publish:
    needs: amd64
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      # Sigstore signs with the workflow's identity, so there is no key to keep.
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {name: release, path: target/release-files}
      - uses: sigstore/cosign-installer@v3
      - run: .ci/release publish
        env:
          GH_TOKEN: ${{ github.token }}
