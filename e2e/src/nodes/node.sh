#!/usr/bin/env bash
# One Kubernetes node: containerd, the kubelet and kube-proxy, in separate namespaces. It changes no
# host-wide setting, and all that it starts ends with it. The control plane joins its network from outside.
#
# Usage, in the cluster's folder: node.sh enter NAME ADDRESS IMAGE.tar...
set -euo pipefail
stage=$1 name=$2 address=$3 rest=("${@:2}") images=("${@:4}")

# Each cgroup v1 hierarchy of this process, as CONTROLLERS:PATH.
hierarchies() { awk -F: '$2 != "" {print $2 ":" $3}' /proc/self/cgroup; }

# Moves into new cgroups for the node.
enter() {
  if [ -z "$(hierarchies)" ]; then
    # Under cgroup v2 a group with processes cannot delegate controllers, so systemd must create a scope.
    exec systemd-run --quiet --scope --collect --property=Delegate=yes bash "$0" isolate "${rest[@]}"
  fi
  local controllers path group file
  while IFS=: read -r controllers path; do
    group=/sys/fs/cgroup/${controllers#name=}${path%/}/$(basename "$(dirname "$PWD")")-$name
    printf '[ ! -e %q ] || find %q -depth -type d -exec rmdir {} +\n' "$group" "$group" >>../cleanup
    mkdir "$group"
    for file in cpuset.cpus cpuset.mems; do
      if [ -e "$group/$file" ]; then cat "$group/../$file" >"$group/$file"; fi
    done
    echo $$ >"$group/cgroup.procs"
  done < <(hierarchies)
  isolate
}

isolate() { exec unshare --net --mount --uts --ipc --cgroup --propagation private bash "$0" prepare "${rest[@]}"; }

prepare() {
  hostname "$name"
  mount --make-rshared /
  mount -t tmpfs none /run
  mount -t sysfs none /sys
  mount_cgroups
  # A private /var/lib and /var/log, so that not even an empty folder is left on the host.
  mkdir -p var/lib var/log
  mount --bind var/lib /var/lib
  mount --bind var/log /var/log
  exec unshare --pid --fork --kill-child bash "$0" run "${rest[@]}"
}

mount_cgroups() {
  local controllers folder
  if [ -z "$(hierarchies)" ]; then
    mount -t cgroup2 none /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    sed -E 's/\w+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    return
  fi
  mount -t tmpfs none /sys/fs/cgroup
  while IFS=: read -r controllers _; do
    folder=/sys/fs/cgroup/${controllers#name=}
    mkdir "$folder"
    mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$folder"
  done < <(hierarchies)
}

# Runs as process 1 of the node.
run() {
  mount -t proc none /proc
  # The kubelet would write these host-wide settings. Bind mounts make it find the values that it wants
  # already set.
  local setting image
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"/run/${setting//\//.}"
    mount --bind "/run/${setting//\//.}" "/proc/sys/${setting%=*}"
  done

  containerd --config containerd.toml >containerd.log 2>&1 &
  until ctr --timeout 1s version >/dev/null 2>&1; do sleep 0.2; done
  for image in "${images[@]}"; do ctr --namespace k8s.io images import "$image"; done
  until [ -e control-plane-is-up ]; do sleep 0.2; done

  kubelet --config kubelet.json --kubeconfig admin.kubeconfig --node-ip "$address" >kubelet.log 2>&1 &
  # The zeros keep it from the host's connection-tracking settings.
  kube-proxy --kubeconfig admin.kubeconfig --proxy-mode iptables --cluster-cidr 10.244.0.0/24 --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 \
    >kube-proxy.log 2>&1 &
  wait
}

"$stage"
