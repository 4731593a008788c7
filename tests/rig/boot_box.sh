#!/usr/bin/env bash
# Becomes systemd, as process 1 of fresh namespaces with a read-only root and their own /etc.
# Arguments: a folder that becomes /etc, then folders that must stay in sight if they lie in /tmp.
set -euo pipefail
[[ $$ == 1 ]] || { echo "this is only for a PID namespace of its own" >&2; exit 1; }
mount --make-rprivate /

mount -t tmpfs -o mode=755 box /run
stage=/run/stage
for folder in etc dev var tmp; do
    mkdir -p $stage/$folder
    mount -t tmpfs -o mode=755 box $stage/$folder
done
cp -a "$1"/. $stage/etc
shift
for folder in "$@"; do
    if [[ $folder == /tmp/* ]]; then
        mkdir -p "$stage$folder"
        mount --bind -o ro "$folder" "$stage$folder"
    fi
done
for node in null zero full random urandom tty; do cp -a /dev/$node $stage/dev; done
mkdir $stage/dev/{pts,shm} $stage/var/{lib,log,tmp}
mount -t devpts -o newinstance,ptmxmode=666 box $stage/dev/pts
ln -s pts/ptmx $stage/dev/ptmx
ln -s /run $stage/var/run
chmod 1777 $stage/tmp $stage/var/tmp $stage/dev/shm

mount --bind -o ro /proc/sys /proc/sys
mount -t sysfs -o ro box /sys
mount -t cgroup2 box /sys/fs/cgroup
mount -o remount,bind,ro /
for folder in etc dev var tmp; do mount -n --move $stage/$folder /$folder; done
mount --make-rshared /

# None of the machine's units and generators, and no hold on its clock, modules or power.
# A test that installs a package links its units into /run/packaged.
exec setpriv --bounding-set=-sys_time,-sys_module,-sys_boot,-sys_rawio,-audit_control \
    env -i container=other SYSTEMD_UNIT_PATH=/run/systemd/transient:/etc/systemd/system:/run/packaged \
    SYSTEMD_GENERATOR_PATH=/run/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/run/none \
    /lib/systemd/systemd --system --unit=basic.target
