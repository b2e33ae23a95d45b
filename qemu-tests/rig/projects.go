package rig

import "slices"

// projects lists what the default manifests of well-known add-ons mount and call on a node.
func projects() []project {
	return slices.Concat(monitoringProjects(), storageProjects(), networkProjects(), []project{{
		name: "others",
		mounts: `
			/
			/data/app DirectoryOrCreate
			/etc/ca-certificates DirectoryOrCreate
			/etc/iscsi Directory
			/etc/kubernetes/app DirectoryOrCreate
			/etc/pki DirectoryOrCreate
			/home/app DirectoryOrCreate
			/media/app DirectoryOrCreate
			/mnt/disks DirectoryOrCreate Bidirectional
			/opt/local-path-provisioner DirectoryOrCreate
			/srv/app DirectoryOrCreate
			/usr/libexec/kubernetes/kubelet-plugins/volume/exec DirectoryOrCreate
			/usr/local/bin DirectoryOrCreate
			/usr/share/zoneinfo/UTC File
			/usr/src`,
		script: `
			echo seen >/node/srv/app/note; grep seen /host/srv/app/note /host/var/lib/host/srv/app/note
			mkdir /node/mnt/disks/a; mount -t tmpfs shared /node/mnt/disks/a; node umount /mnt/disks/a
			for path in /new /etc/new /usr/bin/new /usr/local/lib/new /usr/local/sbin/new; do
				mkdir /host$path && exit 1
			done
			grep keelson-kube-apiserver /host/etc/hosts; test -s /host/etc/machine-id`,
		onMachines: `test -e /host/sys/kernel/tracing/events/sched; test -e /host/sys/kernel/debug/tracing/trace`,
	}})
}

func monitoringProjects() []project {
	return []project{{
		name: "node-exporter",
		mounts: `
			/proc
			/sys
			/ HostToContainer`,
		script: `grep Keelson /host/etc/os-release; test -d /host/run/udev; grep ' /var ' /node/proc/1/mounts`,
	}, {
		name: "promtail-and-alloy",
		mounts: `
			/run/promtail
			/var/lib/docker/containers
			/var/log
			/var/log/pods`,
		script: `echo >/node/run/promtail/positions.yaml; ls /node/var/log/pods/default_projects_*`,
	}}
}

func storageProjects() []project {
	return []project{{
		name: "longhorn",
		mounts: `
			/
			/boot
			/dev
			/etc
			/lib/modules
			/proc
			/sys
			/var/lib/longhorn Bidirectional
			/var/lib/kubelet/plugins/driver.longhorn.io DirectoryOrCreate
			/var/lib/kubelet/plugins/kubernetes.io/csi DirectoryOrCreate Bidirectional
			/var/lib/kubelet/plugins_registry DirectoryOrCreate
			/var/lib/kubelet/pods DirectoryOrCreate Bidirectional`,
		script: `
			grep ^ID= /node/etc/os-release; grep CONFIG_NFS_V4_2=y /node/boot/config-*
			for program in iscsiadm cryptsetup dmsetup fstrim lsblk umount; do test -x /host/usr/sbin/$program; done
			node cryptsetup --version; node umount --version
			for p in /proc/[0-9]*; do busybox tr '\0' '\n' <$p/cmdline | head -n 1; done | grep /kubelet$`,
		onMachines: `test -f /node/boot/config-$(busybox uname -r); grep dm_crypt /proc/modules`,
	}, {
		name: "rook-and-ceph-csi",
		mounts: `
			/
			/dev
			/etc/selinux
			/lib/modules
			/run/mount
			/run/udev
			/sys
			/var/lib/rook
			/var/lib/kubelet/plugins Directory Bidirectional
			/var/lib/kubelet/plugins_registry Directory
			/var/lib/kubelet/pods Directory Bidirectional`,
		script:     `mkdir /node/var/lib/rook/mon-a; modules rbd ceph nbd`,
		onMachines: `node modprobe rbd; test -d /sys/bus/rbd; ls /node/run/udev/data/b*`,
	}, {
		name: "gcp-persistent-disks",
		mounts: `
			/dev Directory
			/etc/udev Directory
			/lib/modules Directory
			/lib/udev Directory
			/run/udev Directory
			/sys Directory`,
		script: `test -d /node/lib/udev/rules.d`,
	}, {
		name: "openebs",
		mounts: `
			/ Directory HostToContainer
			/dev Directory
			/home/keys DirectoryOrCreate
			/run/udev Directory
			/sys Directory
			/var/lib/kubelet Directory Bidirectional
			/var/local/openebs/io-engine DirectoryOrCreate
			/var/openebs/local DirectoryOrCreate`,
		script: `
			mkdir /node/var/openebs/local/pvc /node/home/keys/pool
			modules nvme-tcp dm-thin-pool dm-snapshot`,
		onMachines: `test -c /node/dev/mapper/control; grep ' /dev/hugepages hugetlbfs ' /proc/1/mounts`,
	}}
}

func networkProjects() []project {
	return []project{{
		name: "calico",
		mounts: `
			/etc/calico
			/etc/cni/net.d
			/lib/modules
			/opt/cni/bin DirectoryOrCreate
			/proc
			/run/xtables.lock FileOrCreate
			/sys/fs DirectoryOrCreate Bidirectional
			/sys/fs/bpf Directory
			/sys/kernel/security
			/var/lib/calico DirectoryOrCreate
			/var/lib/cni/networks
			/var/log/calico/cni
			/var/run/calico DirectoryOrCreate Bidirectional
			/var/run/nodeagent DirectoryOrCreate`,
		script: `
			echo >/node/opt/cni/bin/calico; echo >/node/etc/cni/net.d/calico-kubeconfig; /node/opt/cni/bin/portmap
			modules ipip vxlan ip_set xt_set ipt_rpfilter nft_compat`,
	}, {
		name: "cilium",
		mounts: `
			/etc/cni/net.d DirectoryOrCreate
			/lib/modules
			/opt/cni/bin DirectoryOrCreate
			/proc Directory
			/run/cilium/cgroupv2 DirectoryOrCreate HostToContainer
			/run/xtables.lock FileOrCreate
			/sys/fs/bpf DirectoryOrCreate Bidirectional
			/var/run/cilium DirectoryOrCreate`,
		script: `
			cp /bin/busybox /node/opt/cni/bin/true
			busybox nsenter --mount=/node/proc/1/ns/mnt -- /opt/cni/bin/true; rm /node/opt/cni/bin/true
			modules cls_bpf sch_ingress vxlan xt_TPROXY xt_socket`,
		onMachines: `grep ' /node/sys/fs/bpf bpf ' /proc/mounts; test -s /sys/kernel/btf/vmlinux`,
	}, {
		name: "flannel-and-multus",
		mounts: `
			/ HostToContainer
			/etc/cni/multus/net.d
			/etc/cni/net.d
			/opt/cni/bin Bidirectional
			/run/flannel
			/run/k8s.cni.cncf.io
			/run/netns HostToContainer
			/run/xtables.lock FileOrCreate
			/var/lib/cni/multus
			/var/lib/kubelet HostToContainer`,
		script: `
			grep '"bridge"' /node/etc/cni/net.d/*.conflist /host/etc/cni/net.d/*.conflist
			for p in bridge host-local portmap bandwidth macvlan ipvlan host-device static tuning; do
				test -f /node/opt/cni/bin/$p; busybox chroot /host /opt/cni/bin/$p
			done`,
	}, {
		name: "istio-cni",
		mounts: `
			/etc/cni/net.d
			/opt/cni/bin
			/proc Directory
			/var/run/istio-cni
			/var/run/netns DirectoryOrCreate HostToContainer
			/var/run/ztunnel DirectoryOrCreate`,
		script: `node iptables-nft-save --version; node ip6tables-restore --version; node iptables -j REDIRECT --help`,
		// Its plugin redirects a pod's traffic with the node's iptables.
		onMachines: `
			unshare -n busybox nsenter --mount=/proc/1/ns/mnt -- /usr/sbin/iptables-nft -t nat -A OUTPUT -p tcp \
				-m owner ! --uid-owner 1337 -j REDIRECT --to-ports 15001`,
	}}
}
