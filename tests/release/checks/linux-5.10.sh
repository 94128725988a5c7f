#!/usr/bin/env bash
# The tarball on Debian 11's own kernel, under QEMU, with this system's programs and tests. It needs root and micromamba.
# WEIR_TESTS replaces the arguments for pytest.
scripts/setup build test release
unpack_portable
(cd "$source" && cmake --preset dev && cmake --build --preset dev --target tests/e2e/programs/all)

old=$(debian_root bullseye kernel)
# shellcheck disable=SC2016 # The inner shell expands it.
in_root "$old" sh -ec 'apt-get -qq update && cd /root && [ -d boot ] || {
  apt-get -qq -o APT::Sandbox::User=root download $(apt-cache depends linux-image-amd64 | sed -n "s/.*Depends: //p")
  dpkg-deb --extract linux-image-*.deb . && rm linux-image-*.deb; }'

# The guest sees this machine's files read-only, and has a disk of its own at /tmp.
initramfs=$outside/initramfs
mkdir -p "$initramfs"/{bin,dev,host,root,upper}
cp "$outside/busybox" "$initramfs/bin"
modules='virtio virtio_ring virtio_pci virtio_blk 9pnet 9pnet_virtio fscache 9p overlay fuse loop crc16 mbcache jbd2 crc32c_generic ext4'
for module in $modules; do find "$old/root/lib/modules" -name "$module.ko" -exec cp {} "$initramfs" ';'; done
# The emulator is too slow for thousands of calls in one wait.
tests=${WEIR_TESTS:-"test_fuse_pages.py test_every_door.py -k 'not (next_daemon or many_readers)'"}
cat >"$initramfs/init" <<END
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in $modules; do insmod /\$module.ko; done
mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
mount -t tmpfs none /upper && mkdir /upper/files /upper/work
mount -t overlay -o lowerdir=/host,upperdir=/upper/files,workdir=/upper/work none /root
mount -t devtmpfs none /root/dev && mount -t proc none /root/proc && mount -t sysfs none /root/sys
mkdir /root/dev/shm /root/dev/pts && mount -t tmpfs none /root/dev/shm && mount -t devpts none /root/dev/pts
ln -s /proc/self/fd /root/dev/fd && ln -s fd/0 /root/dev/stdin && ln -s fd/1 /root/dev/stdout && ln -s fd/2 /root/dev/stderr
mount --bind /root$outside /root/mnt && mount --bind /root$(realpath "$source") /root/srv
mount -t ext4 /root/dev/vda /root/tmp && chmod 1777 /root/tmp
ip link set lo up
exec switch_root /root /bin/bash /mnt/guest.sh
END
cat >"$outside/guest.sh" <<END
export PATH=/usr/sbin:/usr/bin HOME=/root
cd /srv/tests/e2e
/mnt/tree/bin/weir doctor && /mnt/first_jobs.sh /mnt/tree/bin/weir /mnt/busybox &&
  python3 -B -m pytest --color=no --build=/srv/build/dev --prefix=/mnt/tree $tests && echo "the guest has passed"
/mnt/busybox poweroff -f
END
chmod +x "$initramfs/init"
(cd "$initramfs" && find . | cpio --quiet --create --format=newc) >"$outside/initrd"
mkfs.ext4 -q "$outside/disk" 8G

timeout --foreground 3000 qemu-system-x86_64 -accel tcg -cpu Nehalem -smp 2 -m 4G -nographic -no-reboot -nic none \
  -kernel "$old"/root/boot/vmlinuz-* -initrd "$outside/initrd" -append 'console=ttyS0 quiet panic=-1' \
  -drive "file=$outside/disk,format=raw,if=virtio" \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null | tee "$outside/console"
grep -q 'the guest has passed' "$outside/console" || fail "the tests failed on Linux 5.10"
