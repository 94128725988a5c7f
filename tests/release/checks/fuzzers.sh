#!/usr/bin/env bash
# Every fuzzer starts, and lasts five seconds. CI only compiles them, and Clang's UBSan sees more than GCC's.
(cd "$source" && scripts/fuzz 5)
