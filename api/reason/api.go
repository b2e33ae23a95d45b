package reason

import "slices"

// Domain is that of the google.rpc.ErrorInfo in which the node API sends the code of a failed call.
const Domain = "keelson"

// These codes fit any call to the node API. A failed call has one when no more exact code applies.
const (
	InvalidRequest  Code = "InvalidRequest"
	NotFound        Code = "NotFound"
	AccessDenied    Code = "AccessDenied"
	CallRefused     Code = "CallRefused"
	CallInterrupted Code = "CallInterrupted"
	CallFailed      Code = "CallFailed"
)

// These codes say why the node API does not let a caller in. Package client gives the last two to a failed TLS
// handshake, whatever the node's release.
const (
	UserRevoked   Code = "UserRevoked"
	RoleTooLow    Code = "RoleTooLow"
	WrongSecret   Code = "WrongSecret"
	RescueMode    Code = "RescueMode"
	UnknownKey    Code = "UnknownKey"
	UntrustedNode Code = "UntrustedNode"
)

// These codes say why the node API refuses a call that the caller has the right to make.
const (
	UnknownService     Code = "UnknownService"
	ServiceNotRunning  Code = "ServiceNotRunning"
	ServiceOff         Code = "ServiceOff"
	NoOwnDisks         Code = "NoOwnDisks"
	NoRoomForVolume    Code = "NoRoomForVolume"
	WrongBootID        Code = "WrongBootID"
	RecoveryInProgress Code = "RecoveryInProgress"
)

// These codes are those of the services "node-api" and "metrics".
const (
	NodeAPIFailed         Code = "NodeAPIFailed"
	MetricsEndpointFailed Code = "MetricsEndpointFailed"
)

func apiCodes() []Entry {
	return slices.Concat(endpointCodes(), generalCallCodes(), accessCodes(), refusalCodes())
}

func endpointCodes() []Entry {
	return []Entry{
		{
			Code:    NodeAPIFailed,
			Meaning: "The node API cannot listen on its port, or cannot use the node's key.",
			Advice:  `read "{keelson} logs {service}", or the machine's console if the node does not answer`,
		},
		{
			Code:    MetricsEndpointFailed,
			Meaning: "The node cannot serve its metrics to Prometheus.",
			Advice:  `read "{keelson} logs {service}"; "{keelson} inspect sockets" shows what holds port 7445`,
		},
	}
}

func generalCallCodes() []Entry {
	return []Entry{
		{
			Code:    InvalidRequest,
			Meaning: "The request has a value that the node cannot accept.",
			Advice:  "correct the value that the message names",
		},
		{
			Code:    NotFound,
			Meaning: "The request names something that does not exist.",
			Advice:  "check the name that the message gives",
		},
		{
			Code:    AccessDenied,
			Meaning: "The caller may not do this.",
			Advice:  `check your role with "keelson users list"`,
		},
		{
			Code:    CallRefused,
			Meaning: "The node's present state does not allow the call.",
			Advice:  "fix what the message names, and try again",
		},
		{
			Code: CallInterrupted,
			Meaning: "The call was cancelled or ran out of time, or the node could not reach something that it " +
				"needs.",
			Advice: `check with "{keelson} status" whether it took effect before you try again`,
		},
		{
			Code:    CallFailed,
			Meaning: "The node accepted the call, but could not carry it out.",
			Advice:  `fix what the message names; "{keelson} status" may show the cause`,
		},
	}
}

func accessCodes() []Entry {
	return []Entry{
		{
			Code:    UserRevoked,
			Meaning: "The caller's key belongs to a user who has been revoked.",
			Advice:  `ask an admin to add you again, with "keelson users add"`,
		},
		{
			Code:    RoleTooLow,
			Meaning: "The call needs a higher role than the caller's.",
			Advice:  "ask a user who has the role that the message names",
		},
		{
			Code:    WrongSecret,
			Meaning: "The seed's secret or the adoption code is not this node's.",
			Advice:  "check the address, and the code on the machine's console",
		},
		{
			Code:    RescueMode,
			Meaning: "The node cannot read its identity, so it serves only the calls that help to rescue it.",
			Advice:  `run "{keelson} status" to see why`,
		},
		{
			Code:    UnknownKey,
			Meaning: "The node does not know the caller's key. A machine that is still starting knows no key yet.",
			Advice: `wait if it is starting; otherwise ask an admin to run "keelson users add", or run "keelson ` +
				`recover access"`,
		},
		{
			Code:    UntrustedNode,
			Meaning: "The node's certificate was not signed by this cluster's CA.",
			Advice:  `check the address; if the console says that the disks are locked, run "keelson recover disk"`,
		},
	}
}

func refusalCodes() []Entry {
	return []Entry{
		{
			Code:    UnknownService,
			Meaning: "The node has no service of that name.",
			Advice:  `"{keelson} services" lists them`,
		},
		{
			Code:    ServiceNotRunning,
			Meaning: "The call needs a service that is not running.",
			Advice:  `run "{keelson} status" to see the cause`,
		},
		{
			Code:    ServiceOff,
			Meaning: "The call needs a service that the node's roles or configuration have no use for.",
			Advice:  "ask a node that has the role, which is usually a controller",
		},
		{
			Code:    NoOwnDisks,
			Meaning: "The node runs in namespaces of a host's kernel, and has no disks of its own.",
			Advice:  "use a virtual or physical machine for updates, encryption and further disks",
		},
		{
			Code:    NoRoomForVolume,
			Meaning: "A volume does not fit the disk on which it is to be restored. Nothing has been changed.",
			Advice:  `purge volumes that "keelson volumes list" shows as deleted or orphaned, or choose another node`,
		},
		{
			Code: WrongBootID,
			Meaning: "The node has restarted since the caller checked it, or another machine has answered. " +
				"Nothing has been changed.",
			Advice: "check the address, and run the command again",
		},
		{
			Code:    RecoveryInProgress,
			Meaning: "The node is already being restored or recovered.",
			Advice:  `wait, and follow it with "{keelson} status"`,
		},
	}
}
