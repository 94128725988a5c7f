#!/usr/bin/env bash
# pip install of a checkout, and of a git URL.
scripts/setup build test release
for wanted in "$source" "git+$url@$commit"; do
  rm -rf "$outside/venv"
  /usr/bin/python3 -m venv "$outside/venv"
  # pip builds the second in a new directory, so only there does ccache need to be told to ignore paths.
  CCACHE_BASEDIR=/ "$outside/venv/bin/pip" install --quiet "$wanted" --config-settings=build-dir=build/pip \
    --config-settings=cmake.define.CMAKE_PROJECT_TOP_LEVEL_INCLUDES="$root/cmake/Ccache.cmake"
  first_jobs "$outside/venv/bin/weir"
  timeout 60 "$outside/venv/bin/python" tests/release/first_python.py
done
