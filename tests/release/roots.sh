#!/usr/bin/env bash
# Other systems, as directories. They are kept between runs, and making one takes root.

# debian_root SUITE [NAME [OPTION...]]: prints the directory of a minimal Debian.
debian_root() {
  local directory=$kept/roots/${2:-$1}
  ((EUID == 0)) || fail "only root can make another system's root"
  if [[ ! -e $directory/.complete ]]; then
    scripts/setup release >&2
    rm -rf --one-file-system "$directory" && mkdir -p "$directory"
    unshare --mount debootstrap --variant=minbase "${@:3}" "$1" "$directory" >"$directory.log" || fail "see $directory.log"
    # No package may start a service.
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$directory/usr/sbin/policy-rc.d"
    touch "$directory/.complete"
  fi
  echo "$directory"
}

# Prints the directory of a system with RHEL 8's own glibc, which conda-forge has as a sysroot.
glibc_2_28_root() {
  local directory=$kept/roots/glibc-2.28 sysroot
  if [[ ! -e $directory/.complete ]]; then
    rm -rf --one-file-system "$directory" && mkdir -p "$directory"/{etc,tmp,usr}
    micromamba create --quiet --yes --prefix "$directory/opt/tools" --relocate-prefix /opt/tools --channel conda-forge \
      sysroot_linux-64=2.28 bash coreutils grep python=3.9 >&2
    sysroot=$directory/opt/tools/x86_64-conda-linux-gnu/sysroot
    cp -aL "$sysroot/lib64" "$directory/lib64"
    ln -sf bash "$directory/opt/tools/bin/sh"
    ln -s opt/tools/bin "$directory/bin"
    ln -s ../opt/tools/bin "$directory/usr/bin"
    chmod 1777 "$directory/tmp"
    touch "$directory/.complete"
  fi
  echo "$directory"
}

# in_root DIRECTORY COMMAND...: runs it there, with $outside at /mnt and the clone at /source. The mounts and the
# processes end with it. Under a plain chroot, the kernel would refuse user namespaces.
in_root() {
  # shellcheck disable=SC2016 # The inner shell expands them.
  env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive \
    unshare --mount --pid --fork --kill-child bash -ec '
    mkdir -p "$0"/{dev,sys,proc,mnt,source,root}
    mount --bind "$0" "$0" && cd "$0"
    mount --rbind /dev dev && mount --rbind /sys sys && mount -t proc proc proc
    mount --bind "$1" mnt && mount --bind "$2" source
    mount --move . /
    # Not by exec: process 1 has to reap the orphans.
    chroot . "${@:3}"; exit $?' "$1" "$outside" "$source" "${@:2}"
}

install_in() { in_root "$1" sh -ec 'apt-get -qq update && apt-get -qq install --yes --no-install-recommends "$@"' - "${@:2}" >/dev/null; }
