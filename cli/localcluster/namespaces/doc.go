// Package namespaces is the driver that runs a local cluster's machines on the host's own kernel.
//
// A machine is two layers of namespaces. The outer one holds the monitor, which is the keelson command under
// another name. It stands in for the hardware: it mounts the disks, makes the NIC, hands over the seed,
// passes the power button on, and boots again after a reboot. It is the first process of its PID namespace, so
// its end is the end of everything in the machine.
//
// The inner one holds the node: the image's own init, on the image's own root, in new user, mount, network, PID,
// UTS, IPC and time namespaces. Its root is one of the host's subordinate users, who owns nothing else.
//
// The driver keeps these in the cluster's directory:
//
//	roots/HASH/                      an image's root filesystem, unpacked; machines share it, read-only
//	NAME/root                        a link to that
//	NAME/disk/state/, NAME/disk/var/ what the node has on its state and data partitions
//	NAME/monitor.lock, monitor.log   the monitor
package namespaces

// ProcessName is the name under which the keelson command must call [Main].
const ProcessName = "keelson-machine"
