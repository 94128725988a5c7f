#!/usr/bin/env bash
# Clang, without the optional parts; installed, with the sources and the build gone.
scripts/setup build fuzz release
rm -rf "$kept/clang"
git -c advice.detachedHead=false clone --quiet "$url" "$kept/clang"
CC=clang-14 CXX=clang++-14 build "$kept/clang" "$kept/clang/build" -DBUILD_TESTING=OFF '-DWEIR_WITHOUT=fuse;nbd;scanner'
cmake --install "$kept/clang/build" --prefix "$outside/prefix" >/dev/null
rm -rf "$kept/clang"
libraries=$(ldd "$outside/prefix/bin/weir" "$outside"/prefix/lib*/libweir.so)
[[ ! $libraries =~ lib(fuse|yara|rocksdb) ]] || fail "${BASH_REMATCH[0]} is still linked"
libraries=$(ldd "$outside"/prefix/lib*/weir/libweir_{intercept,audit}.so)
[[ $libraries != *libstdc++* ]] || fail "the interposer or the auditor brings the C++ library into programs"
first_jobs "$outside/prefix/bin/weir"
