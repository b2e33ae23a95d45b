package reason

// These codes come from the CLI itself, and not from a node.
const (
	CommandFailed      Code = "CommandFailed"
	CommandInterrupted Code = "CommandInterrupted"
	NotConfirmed       Code = "NotConfirmed"
	NodeUnreachable    Code = "NodeUnreachable"
	WaitTimedOut       Code = "WaitTimedOut"
	RecoveryUnsafe     Code = "RecoveryUnsafe"
	BackupLacksVolumes Code = "BackupLacksVolumes"
)

func cliCodes() []Entry {
	return []Entry{
		{
			Code:    CommandFailed,
			Meaning: "The command has failed, and no more exact code applies.",
			Advice:  "read its message",
		},
		{
			Code:    CommandInterrupted,
			Meaning: "A signal has ended the command.",
			Advice:  "run it again; what the cluster has already begun goes on",
		},
		{
			Code:    NotConfirmed,
			Meaning: "The command asked a question, and the answer was no or there was no terminal to ask at.",
			Advice:  "run it at a terminal, or pass the flag that its message names",
		},
		{
			Code:    NodeUnreachable,
			Meaning: "The node API does not answer.",
			Advice:  "check its power and its network; its console says how it is",
		},
		{
			Code:    WaitTimedOut,
			Meaning: "The command has stopped waiting for a node or for the cluster.",
			Advice:  `run "keelson status" to see what holds it up`,
		},
		{
			Code:    RecoveryUnsafe,
			Meaning: "A controller's answer does not rule out that etcd still has its quorum.",
			Advice:  `if that controller is to be given up, turn it off and run "keelson recover quorum" again`,
		},
		{
			Code:    BackupLacksVolumes,
			Meaning: "The backup can be restored, but it lacks the volumes that the message names.",
			Advice:  "keep it and the backup before it, fix the cause, and take another",
		},
	}
}
