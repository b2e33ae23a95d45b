package kubelink

import "net/netip"

// A Machine is what the platform says of the node, before the configuration overrides any of it.
type Machine struct {
	ProviderID string
	// Labels are those of its region, zone and type that are known. Their values may not be valid.
	Labels   map[string]string
	External []netip.Addr
}
