#!/usr/bin/env bash
# Cross-compiles on Debian 12, and runs the unit tests and the interposer's under qemu-user. It needs root, and Linux 6.7
# for a binfmt_misc of its own.
cross=$(debian_root bookworm aarch64)
in_root "$cross" dpkg --add-architecture arm64
install_in "$cross" crossbuild-essential-arm64 ccache cmake ninja-build libcli11-dev libexpected-dev rapidjson-dev \
  python3-pytest python3-pytest-timeout python3-yaml \
  {pkgconf,libacl1,libattr1,libgmp10,libselinux1}:arm64 \
  lib{aio,boost,fmt,fuse3,gmock,gtest,lz4,rapidcheck,seccomp,sodium,spdlog,ssl,uring,xxhash,yaml-cpp,zstd}-dev:arm64
in_root "$cross" /source/tests/release/emulate_aarch64.sh
