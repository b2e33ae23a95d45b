package reason

// These codes fit any service. One has them when no more exact code applies.
const (
	ServiceWaiting  Code = "ServiceWaiting"
	ServiceStarting Code = "ServiceStarting"
	ServiceStopping Code = "ServiceStopping"
	ServiceDegraded Code = "ServiceDegraded"
	ServiceFailed   Code = "ServiceFailed"
)

func serviceCodes() []Entry {
	return []Entry{
		{
			Code:    ServiceWaiting,
			Meaning: "The service waits for another service.",
			Advice:  `run "{keelson} status" to see which service is the cause`,
		},
		{
			Code:    ServiceStarting,
			Meaning: "The service has started and is not ready yet.",
			Advice:  `wait; if it lasts, read "{keelson} logs {service}"`,
		},
		{
			Code:    ServiceStopping,
			Meaning: "The service is stopping, to restart or because the node shuts down.",
			Advice:  `wait; if it lasts, read "{keelson} logs {service}"`,
		},
		{
			Code:    ServiceDegraded,
			Meaning: "The service runs, but reports a problem.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    ServiceFailed,
			Meaning: "The service has failed, and the node keeps restarting it.",
			Advice:  `read "{keelson} logs {service}"`,
		},
	}
}
