package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// APIServerNames returns the names and addresses that the configuration adds to the apiservers' certificates.
func (c *Cluster) APIServerNames() []string {
	if c.Endpoint == "" {
		return c.Kubernetes.ExtraSANs
	}
	return append(slices.Clone(c.Kubernetes.ExtraSANs), c.Endpoint)
}

// CheckEndpoint accepts a host name or an IPv4 address that could be a load balancer's.
func CheckEndpoint(endpoint string) error {
	address, err := netip.ParseAddr(endpoint)
	switch {
	case err == nil && !address.Is4():
		return fmt.Errorf("%s is not an IPv4 address; nodes reach each other over IPv4", address)
	case err == nil && !address.IsGlobalUnicast(), endpoint == "localhost":
		return fmt.Errorf("%s cannot be a load balancer's address", endpoint)
	case err == nil:
		return nil
	case strings.ContainsAny(endpoint, ":/"):
		return fmt.Errorf("%q must be only a host name or an address; the ports are always 6443, 7443 and 7444",
			endpoint)
	case !hostPattern.MatchString(endpoint) || strings.Contains(endpoint, ".."):
		return fmt.Errorf("%q is neither a host name nor an address", endpoint)
	}
	return checkNotMistyped(endpoint)
}

func (c *Cluster) checkEndpoint() error {
	if c.Endpoint == "" {
		return nil
	}
	if address, err := netip.ParseAddr(c.Endpoint); err == nil {
		for _, text := range slices.Concat(c.Kubernetes.PodCIDRs, c.Kubernetes.ServiceCIDRs) {
			if s, ok := readSpan(text); ok && s.contains(address) {
				return fmt.Errorf("%s is in the cluster's range %s", address, s)
			}
		}
	}
	return CheckEndpoint(c.Endpoint)
}
