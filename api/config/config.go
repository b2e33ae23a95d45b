// Package config holds the types of Keelson's configuration.
package config

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// APIVersion is the apiVersion of every document.
const APIVersion = "keelson/v1"

// Cluster is the configuration that all nodes share.
type Cluster struct {
	APIVersion string     `json:"apiVersion"`
	Kind       string     `json:"kind"`
	Name       string     `json:"name"`
	Kubernetes Kubernetes `json:"kubernetes"`
	Time       Time       `json:"time"`
	// Registries is keyed by the host, and port if any, in image names.
	Registries map[string]Registry `json:"registries,omitempty"`
	// Slowdown multiplies election, lease and health deadlines, for slow
	// machines. It is from 1, the default, to 20.
	Slowdown int `json:"slowdown"`
}

// Kubernetes configures the cluster's address ranges. Each list holds one IPv4 range.
type Kubernetes struct {
	PodCIDRs     []string `json:"podCIDRs"`
	ServiceCIDRs []string `json:"serviceCIDRs"`
}

// Time configures the clock.
type Time struct {
	// Servers are NTP servers, which take the place of those from DHCP.
	Servers []string `json:"servers,omitempty"`
}

// Registry says how to reach one image registry.
type Registry struct {
	// Mirrors are http or https URLs that are tried, in order, before the registry.
	Mirrors []string `json:"mirrors,omitempty"`
	// Authorities are PEM certificates that are trusted for it and its mirrors.
	Authorities string `json:"authorities,omitempty"`
}

// SetDefaults fills in every field that is not set.
func (c *Cluster) SetDefaults() {
	c.APIVersion = cmp.Or(c.APIVersion, APIVersion)
	c.Kind = cmp.Or(c.Kind, "Cluster")
	c.Name = cmp.Or(strings.ToLower(c.Name), "keelson")
	c.Slowdown = cmp.Or(c.Slowdown, 1)
	if len(c.Kubernetes.PodCIDRs) == 0 {
		c.Kubernetes.PodCIDRs = []string{"10.244.0.0/16"}
	}
	if len(c.Kubernetes.ServiceCIDRs) == 0 {
		c.Kubernetes.ServiceCIDRs = []string{"10.96.0.0/16"}
	}
}

// fieldError is a fault in the field at a dotted path.
type fieldError struct {
	path string
	err  error
}

func (e fieldError) Error() string { return e.path + ": " + e.err.Error() }

// Validate returns all faults of a configuration whose defaults are set.
func (c *Cluster) Validate() error {
	var errs []error
	for _, f := range c.faults() {
		errs = append(errs, f)
	}
	return errors.Join(errs...)
}

func (c *Cluster) faults() (faults []fieldError) {
	check := func(path string, err error) {
		if err != nil {
			faults = append(faults, fieldError{path, err})
		}
	}
	if c.APIVersion != APIVersion {
		check("apiVersion", fmt.Errorf("is %q, and must be %s", c.APIVersion, APIVersion))
	}
	if c.Kind != "Cluster" {
		check("kind", fmt.Errorf("is %q, and must be Cluster", c.Kind))
	}
	check("name", CheckName(c.Name))
	if c.Slowdown < 1 || c.Slowdown > 20 {
		check("slowdown", fmt.Errorf("is %d, and must be from 1 to 20", c.Slowdown))
	}
	pods, err := oneRange(c.Kubernetes.PodCIDRs, 8)
	check("kubernetes.podCIDRs", err)
	services, err := oneRange(c.Kubernetes.ServiceCIDRs, 12)
	check("kubernetes.serviceCIDRs", err)
	if pods.Overlaps(services) {
		check("kubernetes.serviceCIDRs", fmt.Errorf("%s overlaps the pod range %s", services, pods))
	}
	for _, server := range c.Time.Servers {
		if _, err := netip.ParseAddr(server); err != nil {
			check("time.servers", checkHost(server))
		}
	}
	for _, host := range slices.Sorted(maps.Keys(c.Registries)) {
		check("registries", c.Registries[host].validate(host))
	}
	return faults
}

var (
	namePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	hostPattern = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,251}[a-zA-Z0-9])?(:[0-9]{1,5})?$`)
)

// CheckName reports whether name can name a cluster or a node.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%q is not a valid name: use 1 to 63 lower-case letters, digits and inner hyphens", name)
	}
	return nil
}

func checkHost(host string) error {
	if !hostPattern.MatchString(host) {
		return fmt.Errorf("%q is not a host name with an optional port", host)
	}
	return nil
}

func oneRange(list []string, minBits int) (netip.Prefix, error) {
	if len(list) != 1 {
		return netip.Prefix{}, fmt.Errorf("has %d ranges, and must have one", len(list))
	}
	p, err := netip.ParsePrefix(list[0])
	switch {
	case !strings.Contains(list[0], "/"):
		err = fmt.Errorf("%q lacks a prefix length such as /16", list[0])
	case err != nil || !p.Addr().Is4():
		err = fmt.Errorf("%q is not an IPv4 range", list[0])
	case p != p.Masked():
		err = fmt.Errorf("%s has host bits set; the range is %s", p, p.Masked())
	case p.Bits() < minBits || p.Bits() > 24:
		err = fmt.Errorf("%s must have a prefix length from /%d to /24", p, minBits)
	default:
		return p, nil
	}
	return netip.Prefix{}, err
}

func (r Registry) validate(host string) error {
	errs := []error{checkHost(host)}
	for _, mirror := range r.Mirrors {
		if u, err := url.Parse(mirror); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			errs = append(errs, fmt.Errorf("the mirror %q of %s is not an http or https URL", mirror, host))
		}
	}
	if r.Authorities != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(r.Authorities)) {
		errs = append(errs, fmt.Errorf("the authorities of %s hold no PEM certificate", host))
	}
	return errors.Join(errs...)
}
