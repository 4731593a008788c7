#!/usr/bin/env bash
# Becomes the systemd of the Debian root in $1, as process 1 of fresh namespaces.
set -euo pipefail
[[ $$ == 1 ]] || { echo "this is only for a PID namespace of its own" >&2; exit 1; }
mount --make-rprivate /
mount --bind "$1" "$1"
cd "$1"

mount -t proc box proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro box sys
mount -t cgroup2 box sys/fs/cgroup
mount -t tmpfs -o mode=755 box dev
for node in null zero full random urandom tty; do cp -a /dev/$node dev; done
mkdir dev/{pts,shm}
mount -t devpts -o newinstance,ptmxmode=666 box dev/pts
ln -s pts/ptmx dev/ptmx

pivot_root . mnt
hash -r
umount --lazy /mnt
mount --make-rshared /

# No hold on the machine's clock, modules, power or kernel log.
exec setpriv --bounding-set=-sys_time,-sys_module,-sys_boot,-sys_rawio,-audit_control,-audit_read,-syslog \
    env -i container=other /lib/systemd/systemd --system --unit=multi-user.target
