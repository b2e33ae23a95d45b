package reason

import "slices"

// These codes are about the etcd member of a controller.
const (
	EtcdFailed        Code = "EtcdFailed"
	EtcdStarting      Code = "EtcdStarting"
	EtcdCatchingUp    Code = "EtcdCatchingUp"
	EtcdNoQuorum      Code = "EtcdNoQuorum"
	EtcdUnresponsive  Code = "EtcdUnresponsive"
	EtcdDamaged       Code = "EtcdDamaged"
	EtcdNeedsRestore  Code = "EtcdNeedsRestore"
	EtcdDataNotSaved  Code = "EtcdDataNotSaved"
	EtcdMembersDiffer Code = "EtcdMembersDiffer"
	EtcdFull          Code = "EtcdFull"
)

// These codes are about containerd and the process that runs Kubernetes.
const (
	ContainerdFailed          Code = "ContainerdFailed"
	ContainerdDatabaseDamaged Code = "ContainerdDatabaseDamaged"
	KubernetesProcessFailed   Code = "KubernetesProcessFailed"
	AwaitingControlPlane      Code = "AwaitingControlPlane"
	CaptureFailed             Code = "CaptureFailed"
)

func workloadCodes() []Entry { return slices.Concat(etcdCodes(), etcdDataCodes(), runtimeCodes()) }

func etcdCodes() []Entry {
	return []Entry{
		{
			Code:    EtcdFailed,
			Meaning: "etcd has stopped or cannot start, and no damage has been found in its data.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    EtcdStarting,
			Meaning: "etcd is starting, or is about to start again.",
			Advice:  `wait; if it lasts, read "{keelson} logs {service}"`,
		},
		{
			Code:    EtcdCatchingUp,
			Meaning: "This etcd member is a learner: it copies the data from the others, and does not vote yet.",
			Advice:  `wait; if it lasts, read "{keelson} logs {service}"`,
		},
		{
			Code:    EtcdNoQuorum,
			Meaning: "etcd cannot reach a majority of its members, so it has no leader.",
			Advice: `bring back the controllers that "keelson nodes list" shows as disconnected; ` +
				`if they are gone for good, run "keelson recover quorum"`,
		},
		{
			Code:    EtcdUnresponsive,
			Meaning: "The etcd process is still there, but has stopped reporting its health.",
			Advice:  `read "{keelson} logs {service}", and check the disk with "{keelson} logs kernel"`,
		},
	}
}

func etcdDataCodes() []Entry {
	return []Entry{
		{
			Code:    EtcdDamaged,
			Meaning: "This controller's etcd data is damaged. It is rebuilt once the other controllers have a quorum.",
			Advice:  `wait; if the others have no quorum, run "keelson recover quorum"`,
		},
		{
			Code:    EtcdNeedsRestore,
			Meaning: "The etcd data of the only controller is damaged. It is left as it is.",
			Advice:  `get a backup with "keelson backups fetch NAME", and run "keelson restore NAME"`,
		},
		{
			Code:    EtcdDataNotSaved,
			Meaning: "etcd's data is due to be erased, but cannot be saved as a backup first, so it stays.",
			Advice:  `fix the cause, and the node goes on by itself; to make room, see "{keelson} backups list"`,
		},
		{
			Code:    EtcdMembersDiffer,
			Meaning: "etcd's members hold different data, and serve none until the one that differs is rebuilt.",
			Advice:  `wait; if it lasts, read "{keelson} logs {service}"`,
		},
		{
			Code:    EtcdFull,
			Meaning: "etcd has reached its quota, and takes only deletions.",
			Advice:  `delete large or many objects with "keelson kubectl delete"; it then clears by itself`,
		},
	}
}

func runtimeCodes() []Entry {
	return []Entry{
		{
			Code:    ContainerdFailed,
			Meaning: "containerd has stopped or cannot start. Containers that are running keep running.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    ContainerdDatabaseDamaged,
			Meaning: "containerd's database is damaged, so the node discards all its images and containers.",
			Advice:  `wait for the pods to start again, and repeat each "{keelson} images import"`,
		},
		{
			Code:    KubernetesProcessFailed,
			Meaning: "The process that runs Kubernetes' components has stopped or cannot start.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    AwaitingControlPlane,
			Meaning: "The node has become a controller, and has not received the control plane's settings yet.",
			Advice:  `wait; if it lasts, read "{keelson} logs config"`,
		},
		{
			Code:    CaptureFailed,
			Meaning: "The node cannot copy its volumes for a backup, or cannot resume a pod that it paused for one.",
			Advice:  `read "{keelson} logs volume-capture"`,
		},
	}
}
