#!/usr/bin/env bash
# What several checks of scripts/check-release use.

build() {
  cmake -G Ninja -S "$1" -B "$2" -DCMAKE_PROJECT_TOP_LEVEL_INCLUDES="$root/cmake/Ccache.cmake" -DWEIR_WERROR=ON "${@:3}"
  cmake --build "$2" -- -k 0
}

first_jobs() { "$outside/first_jobs.sh" "$1" "$(command -v busybox)"; }

# Leaves the tarball's tree at $outside/tree, with the wheel and a static program beside it.
unpack_portable() {
  [[ ! -d $outside/tree ]] || return 0
  local made=$source/build/portable
  scripts/setup release
  if ! grep -qsx "$commit" "$made/commit"; then
    "$source/scripts/package" --portable
    echo "$commit" >"$made/commit"
  fi
  mkdir "$outside/tree"
  tar --extract --strip-components=1 --file "$made"/weir-*-linux-*.tar.xz -C "$outside/tree"
  cp "$made"/weir_io-*-py3-none-manylinux_2_28_*.whl "$(command -v busybox)" tests/release/first_python.py "$outside"
}
