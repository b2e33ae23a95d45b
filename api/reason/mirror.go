package reason

// These codes are about a mirrored system disk.
const (
	MirrorDegraded   Code = "MirrorDegraded"
	MirrorRebuilding Code = "MirrorRebuilding"
	MirrorNotStarted Code = "MirrorNotStarted"
	MirrorBootAtRisk Code = "MirrorBootAtRisk"
)

func mirrorCodes() []Entry {
	return []Entry{
		{
			Code:    MirrorDegraded,
			Meaning: "The mirrored system disk runs on one half, and the loss of that disk would lose the node.",
			Advice: `see which disk is out with "{keelson} disks mirror", replace it, ` +
				`and run "{keelson} disks rebuild DISK"`,
		},
		{
			Code:    MirrorRebuilding,
			Meaning: "The mirrored system disk is being copied to a new half. Until that ends, one disk has the data.",
			Advice:  `leave both disks in; "{keelson} disks mirror" shows the progress`,
		},
		{
			Code:    MirrorNotStarted,
			Meaning: "The node has not started its mirror, because it has no half that it knows to be current.",
			Advice: `put the current disk back and restart; if that is lost, ` +
				`"keelson disks use-half DISK --at ADDRESS" goes on without the writes that DISK has missed`,
		},
		{
			Code: MirrorBootAtRisk,
			Meaning: "The boot files could not be copied to the mirror's halves, " +
				"or the firmware did not store which halves are current.",
			Advice: `check the disks with "{keelson} logs kernel", and that the firmware has room for variables`,
		},
	}
}
