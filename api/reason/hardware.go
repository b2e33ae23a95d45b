package reason

// These codes warn about the machine's hardware.
const (
	WatchdogNotAsConfigured Code = "WatchdogNotAsConfigured"
	TrimFailed              Code = "TrimFailed"
	DiskFailing             Code = "DiskFailing"
	DiskNeedsAttention      Code = "DiskNeedsAttention"
)

func hardwareCodes() []Entry {
	return []Entry{
		{
			Code:    WatchdogNotAsConfigured,
			Meaning: "The node cannot start its watchdog, or cannot turn it off.",
			Advice:  `read "{keelson} logs watchdog"; if a pod is to have the device, set "watchdog.enabled" to false`,
		},
		{
			Code:    TrimFailed,
			Meaning: "The node could not tell a disk which of its blocks are unused.",
			Advice:  `check the disk with "{keelson} logs kernel"; "{keelson} services restart trim" tries again`,
		},
		{
			Code:    DiskFailing,
			Meaning: "A disk reports that it has failed, or expects to fail soon.",
			Advice:  `take a backup, and replace the disk; "{keelson} disks" shows its model and serial number`,
		},
		{
			Code:    DiskNeedsAttention,
			Meaning: "A disk is nearly worn out, has unreadable sectors, is too hot or cold, or does not answer.",
			Advice:  `see "{keelson} disks"; plan to replace the disk, unless better cooling helps`,
		},
	}
}
