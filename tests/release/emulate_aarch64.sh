#!/usr/bin/env bash
# The part of checks/aarch64.sh that runs in its root.
set -euo pipefail
cd /source
build=$PWD/build/aarch64
tools=$build/tools

prepare() {
  cmake --preset dev -B "$build" --toolchain "$PWD/tests/release/aarch64.cmake"
  cmake --build "$build"
  # Unpacked and not installed: the emulator's package would register it for the whole machine.
  mkdir -p "$tools" && cd "$tools"
  apt-get -qq -o APT::Sandbox::User=root download qemu-user-static coreutils:arm64 dash:arm64
  for package in *.deb; do dpkg-deb --extract "$package" . && rm "$package"; done
  # The tests find these before the system's own.
  ln -sf "$tools"/bin/{cat,cp,dd,ls,mkdir,mv,rm,sh,sleep,true} "$tools"/usr/bin/{env,head,sha256sum,stat} "$build/e2e-programs"
  # With pages larger than the machine's, QEMU leaves out the part of a library's last page that lies past its file.
  find /lib/aarch64-linux-gnu/ -type f -name '*.so.*' -exec truncate --size=%65536 {} +
  find "$build"/{lib,e2e-programs} -type f -name '*.so*' -exec truncate --size=%65536 {} +
}

register_emulator() {
  mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
  # An ELF header of 64 bits for machine 183, in one write.
  printf '%s' ":aarch64:M::\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00" \
    ":\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff:$tools/usr/bin/qemu-aarch64-static:F" |
    cat >/proc/sys/fs/binfmt_misc/register
}

# QEMU has no seccomp, the namespace has one user, and bash and Python are the machine's own.
left_out='filter or fuse or seccomp or no_system_call_of_weirs or the_user_the_group or a_shell_may or fork_does_not or dprintf'

run_tests() {
  export QEMU_PAGESIZE=$1 RC_PARAMS="seed=1 max_success=20"
  PATH=$build/e2e-programs:$PATH tests/release/first_jobs.sh "$build/bin/weir"
  python3 -B -m pytest --build="$build" tests/e2e/test_{libc_calls,interposer_pitfalls,every_door}.py -k "not ($left_out)"
  # A process for each: QEMU never frees its records of large mappings.
  ctest --test-dir "$build" --label-regex unit "${@:2}" --parallel "$(nproc)" --output-on-failure --no-tests=error |
    tail -n 40
}

if [[ ${1:-} != --emulate ]]; then
  prepare
  exec unshare --user --map-root-user --mount "$0" --emulate
fi
register_emulator
ulimit -c 0
run_tests 4096
# With pages larger than the machine's, QEMU also cuts a mapping at its file's end. These tests then grow the file.
fallback='WaitingThreadsGoOn|AThreadThatStartsLater|ARuntimeThatComesBack|ItFollowsChanges|AMadeChannelKeeps|CallsAreNoLonger'
run_tests 65536 --exclude-regex "^(Fallback\.($fallback)|Watching\.UnderAnOverlayChannelsAreFreed|Sampling\.ManyChannelsTakeTurns)"
