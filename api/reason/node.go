package reason

import "slices"

// These codes are about a machine's disks.
const (
	DisksLocked           Code = "DisksLocked"
	DisksWillLock         Code = "DisksWillLock"
	DisksNotSealed        Code = "DisksNotSealed"
	SecureBootOff         Code = "SecureBootOff"
	RequirementNotMet     Code = "RequirementNotMet"
	FilesystemNeedsRepair Code = "FilesystemNeedsRepair"
	SystemDiskFailed      Code = "SystemDiskFailed"
	VolumeDiskUnavailable Code = "VolumeDiskUnavailable"
	EtcdDiskUnavailable   Code = "EtcdDiskUnavailable"
	FurtherDiskWarning    Code = "FurtherDiskWarning"
	VolumeHelperFailed    Code = "VolumeHelperFailed"
)

// These codes are about the seal that ties a machine's disks to its firmware.
const (
	FirmwareUpdatePrepared Code = "FirmwareUpdatePrepared"
	SealOutdated           Code = "SealOutdated"
)

// These codes are about a node's identity, and about the files of its state partition.
const (
	NoIdentity               Code = "NoIdentity"
	NoSeed                   Code = "NoSeed"
	SeedUnusable             Code = "SeedUnusable"
	IdentityMissing          Code = "IdentityMissing"
	IdentityDamaged          Code = "IdentityDamaged"
	SettingsMissing          Code = "SettingsMissing"
	ControllerSecretsMissing Code = "ControllerSecretsMissing"
	SettingsDamaged          Code = "SettingsDamaged"
)

// These codes are about a machine's network.
const (
	NoLink             Code = "NoLink"
	NoDHCPLease        Code = "NoDHCPLease"
	NICNotFound        Code = "NICNotFound"
	NICHasNoDriver     Code = "NICHasNoDriver"
	UnusedNICFailed    Code = "UnusedNICFailed"
	NetworkSetupFailed Code = "NetworkSetupFailed"
	NoAddressInSubnet  Code = "NoAddressInSubnet"
	PodNetworkFailed   Code = "PodNetworkFailed"
)

// These codes are about the rest of a machine: its kernel, its clock, its logs and its updates.
const (
	KernelSettingsFailed Code = "KernelSettingsFailed"
	RecentCrash          Code = "RecentCrash"
	ClockUnsynchronised  Code = "ClockUnsynchronised"
	LogsNotForwarded     Code = "LogsNotForwarded"
	ExtraServiceFailed   Code = "ExtraServiceFailed"
	UpdateInProgress     Code = "UpdateInProgress"
	UpdateOnTrial        Code = "UpdateOnTrial"
)

func nodeCodes() []Entry {
	return slices.Concat(diskKeyCodes(), diskCodes(), mirrorCodes(), platformCodes(),
		identityCodes(), stateFileCodes(), uplinkCodes(), machineCodes())
}

func diskKeyCodes() []Entry {
	return []Entry{
		{
			Code:    DisksLocked,
			Meaning: "The TPM does not release the passphrase of the node's disks.",
			Advice: `if the firmware's settings changed by mistake, put them back; ` +
				`otherwise run "keelson recover disk"`,
		},
		{
			Code:    DisksWillLock,
			Meaning: "The recovery key has opened the disks, but the TPM could not seal their passphrase again.",
			Advice:  `fix the TPM before the next boot, or keep the recovery key at hand for "keelson recover disk"`,
		},
		{
			Code:    DisksNotSealed,
			Meaning: "The disks' passphrase is stored on the system disk, because no TPM holds it.",
			Advice:  "give the machine a TPM 2.0 and reboot it, or keep its disks physically safe",
		},
		{
			Code:    SecureBootOff,
			Meaning: "The disks are sealed to the TPM, but the machine would boot anybody's software and unseal them.",
			Advice:  "turn on Secure Boot with your image key; the next boot then seals the disks to that",
		},
		{
			Code:    FirmwareUpdatePrepared,
			Meaning: "The TPM releases the disks' passphrase whatever the firmware's keys are, for a limited time.",
			Advice:  `update the firmware and start the node, or run "{keelson} firmware cancel"`,
		},
		{
			Code:    SealOutdated,
			Meaning: "The disks have opened, but could not be sealed again to match the firmware's settings.",
			Advice:  `check the TPM and the system disk, and keep the recovery key at hand; each boot tries again`,
		},
		{
			Code:    RequirementNotMet,
			Meaning: "The configuration requires a TPM or Secure Boot, and the machine lacks it.",
			Advice:  `turn it on in the machine's firmware, or drop it from "require" in the configuration`,
		},
	}
}

func diskCodes() []Entry {
	const compare = `compare the node's disks in the configuration with "{keelson} disks"`
	return []Entry{
		{
			Code:    FilesystemNeedsRepair,
			Meaning: "A filesystem has damage whose repair may lose files, so the node does not repair it unasked.",
			Advice: `it is left unmounted; if the disk may be failing, copy it before you run ` +
				`"{keelson} disks repair NAME"`,
		},
		{
			Code:    SystemDiskFailed,
			Meaning: "The system disk's partition table, state partition or data partition cannot be used.",
			Advice:  `nothing has been reformatted; check the disk with "{keelson} logs kernel"`,
		},
		{
			Code:    VolumeDiskUnavailable,
			Meaning: "A disk that the configuration names for volumes cannot be found, taken or mounted.",
			Advice:  compare,
		},
		{
			Code:    EtcdDiskUnavailable,
			Meaning: "The disk for etcd's data cannot be found, taken or mounted, or the data cannot be moved.",
			Advice:  compare + `; if the only controller's disk is dead, "keelson restore" a backup on it`,
		},
		{
			Code:    FurtherDiskWarning,
			Meaning: "A further disk waits to be adopted or wiped, or the recovery key alone cannot open it.",
			Advice:  compare,
		},
		{
			Code:    VolumeHelperFailed,
			Meaning: "udev, iscsid or a daemon for NFS locks does not run, so pods may not get their volumes.",
			Advice:  `read "{keelson} logs {service}"`,
		},
	}
}

// rebuildNode is the last resort for a node whose state partition has lost what cannot be fetched again.
const rebuildNode = `if another controller runs, "keelson reset" this node, which destroys its volumes and backups, ` +
	`and add it again; if not, "keelson restore" a backup on another machine`

func identityCodes() []Entry {
	const (
		checkSeed   = "see the machine's console, and check its seed or token"
		saveBackups = `nothing has been changed; save its backups with "keelson backups list --at ADDRESS" and ` +
			`"keelson backups fetch NAME --at ADDRESS"; `
	)
	return []Entry{
		{
			Code:    NoIdentity,
			Meaning: "The machine could not bootstrap a cluster, join one, or take up its stored identity.",
			Advice:  checkSeed,
		},
		{
			Code:    NoSeed,
			Meaning: "The machine belongs to no cluster, and has found no seed. It waits to be adopted.",
			Advice:  checkSeed,
		},
		{
			Code:    SeedUnusable,
			Meaning: "The machine belongs to no cluster, and its seed cannot be read or is not valid.",
			Advice:  checkSeed,
		},
		{
			Code:    IdentityMissing,
			Meaning: "The node's identity.json is gone, although its other files show that it has had one.",
			Advice:  saveBackups + rebuildNode,
		},
		{
			Code:    IdentityDamaged,
			Meaning: "The node's identity.json is there, but its content is damaged.",
			Advice:  saveBackups + rebuildNode,
		},
	}
}

func stateFileCodes() []Entry {
	const waitOrRestore = `nothing has been changed; wait, if another controller runs; if this is the only one and ` +
		`it lasts, run "{keelson} backups fetch NAME" and "keelson restore NAME"`
	return []Entry{
		{
			Code:    SettingsMissing,
			Meaning: "The node's part of the configuration, settings.json, is gone from the state partition.",
			Advice:  "wait; the node fetches its settings again as soon as etcd has a quorum, or with a restore",
		},
		{
			Code:    ControllerSecretsMissing,
			Meaning: "A controller's secrets, seat.json, are gone from the state partition.",
			Advice:  waitOrRestore,
		},
		{
			Code:    SettingsDamaged,
			Meaning: "The node's settings.json is there, but its content is damaged.",
			Advice:  "nothing has been changed; " + rebuildNode,
		},
	}
}

func uplinkCodes() []Entry {
	const check = `check the cable, the DHCP server and the node's network settings against "{keelson} inspect links"`
	return []Entry{
		{
			Code:    NoLink,
			Meaning: "No NIC of the machine has a carrier.",
			Advice:  check,
		},
		{
			Code:    NoDHCPLease,
			Meaning: "A NIC has a carrier, but the machine has no static address and no DHCP server has granted one.",
			Advice:  check,
		},
		{
			Code: NICNotFound,
			Meaning: "The node's network settings name a NIC that the machine does not have. It is only a warning " +
				"if that NIC is a member of a bond that has another.",
			Advice: check,
		},
		{
			Code: NICHasNoDriver,
			Meaning: "The machine has a network card that no driver has taken: the image lacks the driver or its " +
				"firmware, or the driver has failed. It is only a warning if the node has an address without it.",
			Advice: `look for the card's PCI address in "{keelson} logs kernel", and use another NIC if the image ` +
				`has no driver; if you do not need the card, match its busPath in "network.interfaces" with ` +
				`"dhcp: false"`,
		},
		{
			Code:    UnusedNICFailed,
			Meaning: "A NIC that the network settings do not name could not be set up. The node works without it.",
			Advice: `read "{keelson} logs kernel"; if you do not need the NIC, match it in "network.interfaces" ` +
				`with "dhcp: false"`,
		},
		{
			Code:    NetworkSetupFailed,
			Meaning: "A link, an address or a route could not be set up as the node's network settings say.",
			Advice:  check,
		},
		{
			Code:    NoAddressInSubnet,
			Meaning: "None of the machine's addresses is in the subnet that the configuration gives for nodes.",
			Advice:  check,
		},
		{
			Code:    PodNetworkFailed,
			Meaning: "The pods' bridge, or the routes to the pods of other nodes, could not be set up.",
			Advice:  `read "{keelson} logs {service}"`,
		},
	}
}

func machineCodes() []Entry {
	return []Entry{
		{
			Code:    KernelSettingsFailed,
			Meaning: "A kernel module or a sysctl that the configuration names could not be loaded or set.",
			Advice:  `read "{keelson} logs {service}", and correct "modules" or "sysctls" in the configuration`,
		},
		{
			Code:    RecentCrash,
			Meaning: "The kernel panicked or had an oops, or the watchdog reset the machine, in the last 7 days.",
			Advice:  `read "{keelson} logs crashes"`,
		},
		{
			Code:    ClockUnsynchronised,
			Meaning: "No time server answers, so the node's clock may be wrong.",
			Advice:  `check that the node can reach its time servers; "{keelson} logs clock" names them`,
		},
		{
			Code:    LogsNotForwarded,
			Meaning: "A log collector cannot be reached, or refuses the logs. They wait in memory meanwhile.",
			Advice:  `check the collector, and "logs" in the configuration`,
		},
		{
			Code:    ExtraServiceFailed,
			Meaning: "A program that was added to the image does not start, or has exited with an error.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    UpdateInProgress,
			Meaning: "The node refuses a change of its boot files, because another is under way.",
			Advice:  "wait for it to end, and try again",
		},
		{
			Code:    UpdateOnTrial,
			Meaning: "The node refuses a change of its boot files, because the version that it runs is still on trial.",
			Advice:  "wait until the node has kept that version or gone back, and try again",
		},
	}
}
