#!/usr/bin/env bash
# The README's two commands work on Debian 13. On Debian 11, whose CMake and liburing are too old as Ubuntu 22.04's are,
# they say so at once. It needs root.
old=$(debian_root bullseye)
for command in demo test; do
  ! in_root "$old" timeout 60 "/source/scripts/$command" 2>"$outside/refusal" || fail "scripts/$command ran on Debian 11"
  for package in cmake liburing-dev; do
    grep -q "$package is .* here, and must be" "$outside/refusal" || fail "$(<"$outside/refusal")"
  done
done

new=$(debian_root trixie)
install_in "$new" git
# A checkout of that system's own, since a build tree remembers its compiler.
in_root "$new" sh -ec "
  [ -d /root/weir ] || git init --quiet /root/weir
  cd /root/weir
  git fetch --quiet /source HEAD
  git checkout --quiet --force --detach FETCH_HEAD
  scripts/demo
  scripts/test"
