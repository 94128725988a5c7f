#!/usr/bin/env bash
# GCC, inside a project that uses FetchContent.
scripts/setup build release
rm -rf "$kept/fetch"
CC=gcc CXX=g++ build "$source/tests/release" "$kept/fetch" -DWEIR_URL="$url" -DWEIR_COMMIT="$commit"
timeout 60 "$kept/fetch/engine" stacks/disk.yaml
first_jobs "$kept/fetch/_deps/weir-build/bin/weir"
rm -rf "$kept/fetch"
