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
	c.Kubernetes.setDefaults()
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
	c.Kubernetes.check(func(field string, err error) { check("kubernetes."+field, err) })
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
