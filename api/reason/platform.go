package reason

// These codes are about the cloud or hypervisor that a machine runs on.
const (
	MetadataUnavailable    Code = "MetadataUnavailable"
	PlatformSettingIgnored Code = "PlatformSettingIgnored"
	PlatformDutyFailing    Code = "PlatformDutyFailing"
)

func platformCodes() []Entry {
	return []Entry{
		{
			Code: MetadataUnavailable,
			Meaning: "The platform's metadata service or volume does not answer, or gives errors. " +
				"A new machine waits for it, and any other goes on with what it was last told.",
			Advice: "check that the machine has a network, and that its metadata service is turned on " +
				"or its cloud-init volume is valid",
		},
		{
			Code:    PlatformSettingIgnored,
			Meaning: "The platform gives the machine a setting that the node cannot use, and does without.",
			Advice:  "change or remove the setting on the platform, and reboot the node",
		},
		{
			Code: PlatformDutyFailing,
			Meaning: "The node cannot do something that its cloud expects, such as to report that it is ready, " +
				"or to hear of a pre-emption. It keeps trying.",
			Advice: "check that no firewall or route keeps the node from the cloud's metadata service",
		},
	}
}
