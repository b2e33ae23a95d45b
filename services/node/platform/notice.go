package platform

import "time"

// A Notice says that the platform is about to take the machine away.
type Notice struct {
	// Why is a phrase for the console, such as "GCP is pre-empting this machine".
	Why string
	// Within is how long the machine has.
	Within time.Duration
	// StayOn has the node, once it has shut down, leave it to the platform to cut the power. The platform then starts
	// the machine again, which it would not do for one that had turned itself off.
	StayOn bool
}
