#!/bin/bash
# As the first process of new mount and PID namespaces: gives them their own /etc, crontabs and
# cron daemon, and runs a command as a new, ordinary user. Nothing here shows outside them.
# Usage: scratch_machine.sh SCRATCH SHELL FOLDER_TO_READ... -- COMMAND...
set -euo pipefail
[[ $$ == 1 ]]
scratch=$1 shell=$2 && shift 2

mkdir "$scratch"/{layers,home}
mount -t tmpfs tmpfs "$scratch/layers"
mkdir "$scratch"/layers/{upper,work}
mount -t overlay overlay /etc \
  -o "lowerdir=/etc,upperdir=$scratch/layers/upper,workdir=$scratch/layers/work"
rm -rf /etc/crontab /etc/cron.d /etc/cron.allow /etc/cron.deny
mkdir /etc/cron.d
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs -o mode=755 tmpfs /var/spool/cron
install -d -m 1730 -g crontab /var/spool/cron/crontabs
useradd --no-log-init --no-create-home --home-dir "$scratch/home" --shell "$shell" symphony-scratch
chown symphony-scratch "$scratch/home"
as_user=(setpriv --reuid symphony-scratch --regid symphony-scratch --clear-groups)

# Python or the clone may lie in a private folder. An empty one takes its place, with only them.
folders=()
while [[ $1 != -- ]]; do
  mkdir "$scratch/layers/${#folders[@]}"
  mount --bind "$1" "$scratch/layers/${#folders[@]}"
  folders+=("$1") && shift
done
shift
for number in "${!folders[@]}"; do
  folder=${folders[number]} way=
  IFS=/ read -ra names <<<"${folder#/}"
  for name in "${names[@]::${#names[@]}-1}"; do
    way+=/$name
    mkdir -p "$way"
    "${as_user[@]}" test -x "$way" || mount -t tmpfs -o mode=755 tmpfs "$way"
  done
  mkdir -p "$folder"
  mount --bind -o ro "$scratch/layers/$number" "$folder"
done

# The command starts cron by writing a time zone to this pipe.
mkfifo -m 622 /run/start-cron
(read -r zone </run/start-cron && TZ=$zone exec cron -f) &

cd "$scratch/home"
HOME=$PWD "${as_user[@]}" "$@"
