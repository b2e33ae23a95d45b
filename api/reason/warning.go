package reason

import "slices"

// These codes warn about the machine.
const (
	FilesystemNearlyFull       Code = "FilesystemNearlyFull"
	FilesystemHadError         Code = "FilesystemHadError"
	StaleBackupsTakeRoom       Code = "StaleBackupsTakeRoom"
	StateFileRefetched         Code = "StateFileRefetched"
	ImageKeyRotationUnfinished Code = "ImageKeyRotationUnfinished"
	VersionOnTrial             Code = "VersionOnTrial"
	VersionNotKept             Code = "VersionNotKept"
	KernelArgumentsPending     Code = "KernelArgumentsPending"
	BootLoaderNotUpdated       Code = "BootLoaderNotUpdated"
	ImportedImagesLost         Code = "ImportedImagesLost"
)

// These codes warn about the cluster, as one node sees it.
const (
	ControllerDisconnected Code = "ControllerDisconnected"
	EtcdNearQuota          Code = "EtcdNearQuota"
	RotationHeldUp         Code = "RotationHeldUp"
	RotationUnderWay       Code = "RotationUnderWay"
	KubernetesCAExpiring   Code = "KubernetesCAExpiring"
	GroupTokenEnding       Code = "GroupTokenEnding"
	GroupTokenEnded        Code = "GroupTokenEnded"
)

// These codes warn about the scheduled backups of local volumes.
const (
	VolumesNotBackedUp      Code = "VolumesNotBackedUp"
	BackupPartial           Code = "BackupPartial"
	VolumeBackupsFailing    Code = "VolumeBackupsFailing"
	BackupAnnotationIgnored Code = "BackupAnnotationIgnored"
)

func warningCodes() []Entry {
	return slices.Concat(machineWarningCodes(), clusterWarningCodes(), backupWarningCodes())
}

func machineWarningCodes() []Entry {
	return []Entry{
		{
			Code:    FilesystemNearlyFull,
			Meaning: "The state or the data partition is over 90% full.",
			Advice: `delete the volumes, images or backups that you do not need; "{keelson} inspect mounts" ` +
				`shows the free space`,
		},
		{
			Code:    FilesystemHadError,
			Meaning: "The state or the data partition has had an error, or has become read-only.",
			Advice:  `read "{keelson} logs kernel"; "{keelson} reboot --force" has the filesystem checked`,
		},
		{
			Code:    StaleBackupsTakeRoom,
			Meaning: "The state partition is short of room, and holds backups from before a restore or a recovery.",
			Advice:  `see "{keelson} backups list", and delete those that you do not need`,
		},
		{
			Code:    StateFileRefetched,
			Meaning: "A file of the state partition was missing, and the node has fetched it again.",
			Advice:  `check the disk with "{keelson} logs kernel"`,
		},
		{
			Code:    ImageKeyRotationUnfinished,
			Meaning: "The machine still trusts an image key that has been replaced.",
			Advice:  `run "keelson keys rotate image"`,
		},
		{
			Code:    VersionOnTrial,
			Meaning: "The node runs a version that it has not kept yet. A restart goes back to the earlier one.",
			Advice:  "wait; the node keeps the version once it is healthy",
		},
		{
			Code:    VersionNotKept,
			Meaning: "The node tried a version, and went back to the earlier one.",
			Advice:  "fix the cause that the message gives, and upgrade again",
		},
		{
			Code:    KernelArgumentsPending,
			Meaning: "The node's boot file has other kernel arguments or module parameters than the configuration.",
			Advice:  `run "{keelson} upgrade FILE" with the update file of the running version, or a newer one`,
		},
		{
			Code:    BootLoaderNotUpdated,
			Meaning: "The node could not install the boot loader of its version. It still starts with the one before.",
			Advice:  "the next boot tries again; if a signature is the cause, sign the next update with this CLI",
		},
		{
			Code:    ImportedImagesLost,
			Meaning: "An imported container image, or the list of them, was lost to damage.",
			Advice:  `import the image again, or forget it with "keelson images remove NAME"`,
		},
	}
}

func clusterWarningCodes() []Entry {
	return []Entry{
		{
			Code:    ControllerDisconnected,
			Meaning: "The node has no connection to one of the controllers.",
			Advice:  `bring that controller back, or remove it with "keelson nodes remove"`,
		},
		{
			Code:    EtcdNearQuota,
			Meaning: "etcd's data takes over 80% of its quota. At the quota, etcd refuses all writes.",
			Advice:  `delete large or many objects, or raise "consensus.quotaMiB" in the configuration`,
		},
		{
			Code:    RotationHeldUp,
			Meaning: "A rotation of CAs cannot go on without a node that is disconnected.",
			Advice:  `bring that node back, or remove it with "keelson nodes remove"`,
		},
		{
			Code:    RotationUnderWay,
			Meaning: "A rotation of CAs is under way, and this node works on it or waits for something.",
			Advice:  "wait; if it lasts, fix what the message names",
		},
		{
			Code:    KubernetesCAExpiring,
			Meaning: "Kubernetes' CA expires soon.",
			Advice:  `replace it with "keelson certs rotate kubernetes"`,
		},
		{
			Code:    GroupTokenEnding,
			Meaning: "The token with which a group's machines join expires soon, or is nearly used up.",
			Advice: `give the group new user data from "keelson user-data --join"; if it needs none, ` +
				`run "keelson tokens revoke ID --forget"`,
		},
		{
			Code:    GroupTokenEnded,
			Meaning: "A group's token has expired or is used up, or a revocation, rotation or restore has ended it.",
			Advice: `give the group new user data from "keelson user-data --join"; if it needs none, ` +
				`run "keelson tokens revoke ID --forget"`,
		},
	}
}

func backupWarningCodes() []Entry {
	return []Entry{
		{
			Code:    VolumesNotBackedUp,
			Meaning: "There are local volumes, and scheduled backups hold none: they are off, or have no bucket.",
			Advice: `name a bucket under "backups.s3" in the configuration, and leave scheduled backups on; ` +
				`a claim that needs no backup can have the annotation keelson.io/backup: "false"; ` +
				`"keelson backup FILE" saves the volumes meanwhile, but does not clear this warning`,
		},
		{
			Code:    BackupPartial,
			Meaning: "The newest scheduled backup lacks a local volume. Its state and its other volumes are whole.",
			Advice: `fix the cause that the message gives, and the volume is tried again; if its pause reached ` +
				`the limit, raise the claim's annotation keelson.io/backup-pause, and wait for the next backup; see ` +
				`"{keelson} logs volume-backups", and the log "volume-capture" on the volume's node`,
		},
		{
			Code:    VolumeBackupsFailing,
			Meaning: "etcd's leader cannot add the volumes to a scheduled backup, or cannot delete old backups.",
			Advice:  `read "{keelson} logs volume-backups", and check the bucket`,
		},
		{
			Code:    BackupAnnotationIgnored,
			Meaning: "A claim's annotation for backups has a value that means nothing, so it is backed up as usual.",
			Advice:  "correct the annotation that the message names, or remove it",
		},
	}
}
