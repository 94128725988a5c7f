#!/usr/bin/env bash
# The tarball and the wheel, as an ordinary user, on the oldest glibc and on Debian's newest. It needs root and micromamba.
unpack_portable
oldest=$(glibc_2_28_root)
newest=$(debian_root sid sid --include=python3-venv)

for system in "$oldest" "$newest"; do
  # shellcheck disable=SC2016 # The inner shell expands them.
  in_root "$system" chroot --userspec=65534:65534 / sh -ec '
    /mnt/first_jobs.sh /mnt/tree/bin/weir /mnt/busybox
    export HOME=$(mktemp -d)
    python3 -m venv ~/venv
    ~/venv/bin/pip install --quiet --no-index /mnt/*.whl
    /mnt/first_jobs.sh ~/venv/bin/weir /mnt/busybox
    ~/venv/bin/python --version
    timeout 60 ~/venv/bin/python /mnt/first_python.py
    rm -r ~'
done
