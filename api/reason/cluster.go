package reason

import "slices"

// These codes are about a node's membership of its cluster, and its connections to the controllers.
const (
	MemberListMissing      Code = "MemberListMissing"
	MemberListDamaged      Code = "MemberListDamaged"
	MemberListNotSaved     Code = "MemberListNotSaved"
	NodeRemoved            Code = "NodeRemoved"
	NodeCloned             Code = "NodeCloned"
	ControllersUnreachable Code = "ControllersUnreachable"
	ControllerNoQuorum     Code = "ControllerNoQuorum"
	ControllerNotReady     Code = "ControllerNotReady"
	ControllerOutOfDate    Code = "ControllerOutOfDate"
	AddressInUse           Code = "AddressInUse"
	TokenRefused           Code = "TokenRefused"
	NodeNameTaken          Code = "NodeNameTaken"
	KeyNotCompared         Code = "KeyNotCompared"
	VersionSkew            Code = "VersionSkew"
)

// These codes are about becoming a controller, working as one, and ceasing to be one.
const (
	AwaitingEtcdVote             Code = "AwaitingEtcdVote"
	AwaitingRotation             Code = "AwaitingRotation"
	ControllerSecretsUnavailable Code = "ControllerSecretsUnavailable"
	ControllerSecretsDamaged     Code = "ControllerSecretsDamaged"
	LeavingEtcd                  Code = "LeavingEtcd"
	MembershipUnavailable        Code = "MembershipUnavailable"
	CAsUnavailable               Code = "CAsUnavailable"
	CertificatesNotIssued        Code = "CertificatesNotIssued"
	PeerAPIFailed                Code = "PeerAPIFailed"
	APIServerPortBusy            Code = "APIServerPortBusy"
	FirewallNotLoaded            Code = "FirewallNotLoaded"
	VirtualIPFailed              Code = "VirtualIPFailed"
	NoSharedLAN                  Code = "NoSharedLAN"
)

// These codes are about changes to a running cluster: its configuration, its CAs and its backups.
const (
	ConfigOnTrial      Code = "ConfigOnTrial"
	ConfigUndone       Code = "ConfigUndone"
	ConfigUnavailable  Code = "ConfigUnavailable"
	RolloutInProgress  Code = "RolloutInProgress"
	ConfigConflict     Code = "ConfigConflict"
	RemovalsNotAgreed  Code = "RemovalsNotAgreed"
	RotationInProgress Code = "RotationInProgress"
	RotationFailed     Code = "RotationFailed"
	BackupsFailing     Code = "BackupsFailing"
	BackupNotCopied    Code = "BackupNotCopied"
	EtcdKeysNotSaved   Code = "EtcdKeysNotSaved"
)

// These codes are refusals that guard etcd's quorum, and keep a cluster from being split in two.
const (
	QuorumAtRisk      Code = "QuorumAtRisk"
	RestartLocked     Code = "RestartLocked"
	LastController    Code = "LastController"
	QuorumNotLost     Code = "QuorumNotLost"
	CannotRecoverHere Code = "CannotRecoverHere"
	RestoreUnsafe     Code = "RestoreUnsafe"
)

const (
	adviceAwaitQuorum = `bring back the controllers that "keelson nodes list" shows as disconnected; if ` +
		`they are gone for good, run "keelson recover quorum"`
	adviceWaitOrRestore = "nothing has been changed; wait, if another controller runs; if this is the only " +
		`one and it lasts, run "{keelson} backups fetch NAME" and "keelson restore NAME"`
	adviceRejoin = `nothing has been changed; if another controller runs, "keelson reset" this node, which ` +
		`destroys its volumes and backups, and add it again; if not, "keelson restore" a backup on ` +
		"another machine"
)

func clusterCodes() []Entry {
	return slices.Concat(membershipCodes(), controllerCodes(), changeCodes(), quorumCodes())
}

func membershipCodes() []Entry {
	return []Entry{
		{
			Code:    MemberListMissing,
			Meaning: "The node has lost its saved list of the cluster's members.",
			Advice:  adviceWaitOrRestore,
		},
		{
			Code:    MemberListDamaged,
			Meaning: "The node's saved list of the cluster's members cannot be decoded.",
			Advice:  adviceRejoin,
		},
		{
			Code:    MemberListNotSaved,
			Meaning: "The node cannot write its list of members to the state partition.",
			Advice:  `check the disk with "{keelson} logs kernel"; to make room, see "{keelson} backups list"`,
		},
		{
			Code:    NodeRemoved,
			Meaning: "The cluster no longer accepts the node's key: it was removed, or joined after a restored backup.",
			Advice:  `to take it back with its volumes, run "keelson nodes readmit {node}"`,
		},
		{
			Code:    KeyNotCompared,
			Meaning: "A node is readmitted only once its new key has been compared with the one on its console.",
			Advice:  `read the key on the machine's console, and give it to "keelson nodes readmit" with --fingerprint`,
		},
		{
			Code:    NodeCloned,
			Meaning: "Another running machine has this node's key.",
			Advice:  "switch the copy off; to make it a node of its own, wipe its disk and add it with a token",
		},
		{
			Code:    ControllersUnreachable,
			Meaning: "The node cannot reach a controller that works.",
			Advice:  adviceAwaitQuorum,
		},
		{
			Code:    ControllerNoQuorum,
			Meaning: "The controller that was asked is not part of an etcd quorum.",
			Advice:  adviceAwaitQuorum,
		},
		{
			Code:    ControllerNotReady,
			Meaning: "The controller that was asked cannot answer yet.",
			Advice:  `wait; if it lasts, run "keelson status" for each controller`,
		},
		{
			Code:    ControllerOutOfDate,
			Meaning: "The only controller has older data than this node has seen.",
			Advice:  `if it is the only controller, run "keelson recover quorum"`,
		},
		{
			Code:    AddressInUse,
			Meaning: "The node's address belongs to another node, or to one of the cluster's ranges.",
			Advice:  `give the node an address of its own; "{keelson} inspect links" shows the one that it has`,
		},
		{
			Code:    TokenRefused,
			Meaning: "The join token is unknown, wrong, expired, revoked or used up.",
			Advice:  `make a new token with "keelson tokens create"`,
		},
		{
			Code:    VersionSkew,
			Meaning: "The machine's version is too far from the cluster's for the roles that it is to have.",
			Advice:  `install the controllers' version on it; if it is the newer, run "keelson upgrade" first`,
		},
		{
			Code:    NodeNameTaken,
			Meaning: "Another member has the name with which this machine wants to join.",
			Advice:  `give the machine another name; if the other is gone, remove it with "keelson nodes remove"`,
		},
	}
}

func controllerCodes() []Entry {
	return []Entry{
		{
			Code:    AwaitingEtcdVote,
			Meaning: "The node is joining as a controller, and its etcd member does not vote yet.",
			Advice: `wait; if it lasts, read "{keelson} logs consensus", and run "keelson services" for the other ` +
				"controllers",
		},
		{
			Code:    AwaitingRotation,
			Meaning: "The node can join etcd only when the rotation of the CAs has ended.",
			Advice:  "wait; a node that is switched off holds a rotation up, so bring it back or remove it",
		},
		{
			Code:    ControllerSecretsUnavailable,
			Meaning: "The controller lacks the cluster's secrets, and reaches no other to fetch them from.",
			Advice:  adviceWaitOrRestore,
		},
		{
			Code:    ControllerSecretsDamaged,
			Meaning: "The controller's saved secrets cannot be decoded.",
			Advice:  adviceRejoin,
		},
		{
			Code:    LeavingEtcd,
			Meaning: "The node has left etcd, and saves its data as a backup before it erases that.",
			Advice:  `wait; if it lasts, read "{keelson} logs {service}"`,
		},
		{
			Code:    MembershipUnavailable,
			Meaning: "The controller cannot read or write the list of members in etcd.",
			Advice:  `run "{keelson} status" to see whether etcd has a quorum, and read "{keelson} logs {service}"`,
		},
		{
			Code:    CAsUnavailable,
			Meaning: "The controller cannot load the cluster's CAs.",
			Advice:  `read "{keelson} logs {service}"; if a newer release wrote them, upgrade this node`,
		},
		{
			Code:    CertificatesNotIssued,
			Meaning: "The node cannot issue or renew its certificates for Kubernetes.",
			Advice:  `check that a controller works, and read "{keelson} logs {service}"`,
		},
		{
			Code:    PeerAPIFailed,
			Meaning: "The node cannot listen for other nodes, or cannot call them.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    APIServerPortBusy,
			Meaning: "The node's proxy for the apiservers cannot listen on their port.",
			Advice: "wait, if the node has just ceased to be a controller; otherwise stop the pod that holds port " +
				"6443",
		},
		{
			Code:    FirewallNotLoaded,
			Meaning: "nft could not load the firewall's rules, so the previous rules, if any, stay in force.",
			Advice:  `read "{keelson} logs {service}", and check the firewall section of the configuration`,
		},
		{
			Code:    VirtualIPFailed,
			Meaning: "The controller cannot take or give up the virtual IP.",
			Advice:  `compare the virtual IP in the configuration with "{keelson} inspect links"`,
		},
		{
			Code:    NoSharedLAN,
			Meaning: "A setting needs the nodes to share a LAN, and the node is in a cloud that has none.",
			Advice: "take the setting out of the configuration; a first node then needs a new seed, and " +
				"another podNetwork needs a new cluster",
		},
	}
}

func changeCodes() []Entry {
	return []Entry{
		{
			Code:    ConfigOnTrial,
			Meaning: "The node is trying a new revision of the configuration.",
			Advice:  `wait; "keelson config history" follows the rollout`,
		},
		{
			Code:    ConfigUndone,
			Meaning: "The node undid a revision of the configuration, which the cluster still has.",
			Advice:  "fix the cause, and apply a new revision",
		},
		{
			Code:    ConfigUnavailable,
			Meaning: "The controller cannot read or write the configuration in etcd.",
			Advice:  `run "{keelson} status" to see whether etcd has a quorum, and read "{keelson} logs {service}"`,
		},
		{
			Code:    RolloutInProgress,
			Meaning: "A change was refused because another is still being rolled out or undone.",
			Advice:  `wait until "keelson config history" shows its end, and try again`,
		},
		{
			Code:    ConfigConflict,
			Meaning: "A change was refused because somebody else changed the configuration first.",
			Advice:  `run "keelson config get", and make the change again`,
		},
		{
			Code:    RemovalsNotAgreed,
			Meaning: "A change would delete objects of add-ons that the operator was not shown.",
			Advice: "apply the change again with the keelson command of this release, and read what it would " +
				"delete",
		},
		{
			Code:    RotationInProgress,
			Meaning: "A rotation was refused because another is still under way.",
			Advice:  "wait for its end; a node that is switched off holds it up, so bring it back or remove it",
		},
		{
			Code:    RotationFailed,
			Meaning: "The node cannot do its part of a rotation of the CAs.",
			Advice:  `read "{keelson} logs {service}"; the rotation goes on by itself once the cause is fixed`,
		},
		{
			Code:    BackupNotCopied,
			Meaning: "No worker has taken a copy of the newest backup, so that may be only on controllers' disks.",
			Advice:  `read "{keelson} logs backup-copies"; to make room on a worker, see "keelson backups list"`,
		},
		{
			Code:    BackupsFailing,
			Meaning: "The controller cannot take or upload its scheduled backups.",
			Advice:  `read "{keelson} logs backups"; to make room, see "{keelson} backups list"`,
		},
		{
			Code:    EtcdKeysNotSaved,
			Meaning: "The controller cannot save the cluster's keys beside etcd's data on its further disk.",
			Advice:  `check that disk with "{keelson} disks", and read "{keelson} logs {service}"`,
		},
	}
}

func quorumCodes() []Entry {
	return []Entry{
		{
			Code:    QuorumAtRisk,
			Meaning: "etcd would lose its quorum without this controller.",
			Advice:  `first bring back the controllers that "keelson nodes list" shows as disconnected`,
		},
		{
			Code:    RestartLocked,
			Meaning: "Another controller holds the restart lock: it is about to stop its etcd, or is not back yet.",
			Advice:  `wait until that controller is back; if it is gone for good, run "keelson nodes remove"`,
		},
		{
			Code:    LastController,
			Meaning: "The node is the cluster's last controller.",
			Advice:  `first make another node a controller, with "keelson nodes roles"`,
		},
		{
			Code:    QuorumNotLost,
			Meaning: "A recovery was refused because most controllers still reach each other.",
			Advice:  `do not recover; remove a controller that is gone with "keelson nodes remove"`,
		},
		{
			Code:    CannotRecoverHere,
			Meaning: "This node has no vote in etcd or no usable data, so a recovery cannot start from it.",
			Advice:  `recover from another controller, or "keelson restore" a backup`,
		},
		{
			Code:    RestoreUnsafe,
			Meaning: "A restore would take over a running cluster, or take this node out of another.",
			Advice:  "restore on a new machine while the old controllers are off, or force it if that is meant",
		},
	}
}
