#!/usr/bin/env bash
# The README's first command, with conda-forge's packages and no apt. It needs micromamba.
unpack_portable
rm -rf "$source/build/release"
micromamba run --prefix "$source/build/portable/env" "$source/scripts/demo"
first_jobs "$source/build/release/bin/weir"
rm -rf "$source/build/release"
