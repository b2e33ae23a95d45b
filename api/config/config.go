// Package config holds the types of Keelson's configuration, and reads its files.
//
// A [File] is one [Cluster] document and any number of [Node] documents. It is checked at two levels:
//
//   - The methods named check run in [File.Validate], for everything that a cluster has stored. They must never
//     refuse what an earlier release has accepted.
//   - The methods named checkWorkable, in workable.go and elsewhere, run only in [Parse], for a file that an operator
//     has just written. A stricter rule goes there.
//
// To add a field, declare it with a comment, check it, and run "make generate": the comments on fields become the
// reference page and the JSON Schema, which also guides the decoder. A field of text stays hidden from all but admins
// until it is listed in redact.go, and a [Secret] must also be listed in [File.MapSecrets].
package config

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// APIVersion is the apiVersion of every document.
const APIVersion = "keelson/v1"

// Cluster is the configuration that all nodes share.
type Cluster struct {
	// `keelson/v1`.
	APIVersion string `json:"apiVersion"`
	// `Cluster`.
	Kind string `json:"kind"`
	// 1 to 63 letters, digits and inner hyphens; `keelson` by default. Fixed.
	Name string `json:"name"`
	// The host name or IPv4 address of a load balancer that passes TCP ports 6443, 7443 and 7444 to the controllers.
	// Seeds, kubeconfigs and the CLI use it, and it turns `kubernetes.openHealthChecks` on.
	Endpoint   string     `json:"endpoint,omitempty"`
	Kubernetes Kubernetes `json:"kubernetes"`
	Time       Time       `json:"time"`
	// How to reach image registries, by the host and any port in image names. `"*"` stands for all of them.
	Registries map[string]Registry `json:"registries,omitempty"`
	// From 1, the default, to 20. It multiplies election, lease and health deadlines, for slow machines. Fixed.
	Slowdown int     `json:"slowdown"`
	PKI      PKI     `json:"pki,omitzero"`
	Metrics  Metrics `json:"metrics,omitzero"`
	// What a machine must have to bootstrap or join the cluster.
	Require Require `json:"require,omitzero"`
	// Settings for the nodes that a token or a Node document puts in the group.
	Groups map[string]Settings `json:"groups,omitempty"`
	// Manifests and Helm charts that the cluster keeps applied.
	Addons    []Addon   `json:"addons,omitempty"`
	Backups   Backups   `json:"backups,omitzero"`
	Consensus Consensus `json:"consensus,omitzero"`
	Host
}

// PKI configures certificates.
type PKI struct {
	// How long the certificates of Kubernetes' components last: from 10m to 365d, and 24h by default.
	LeafLifetime Duration `json:"leafLifetime,omitempty"`
}

// Metrics configures each node's Prometheus endpoint.
type Metrics struct {
	// The bearer token that a scraper must show, of 20 or more characters. Without one the port is closed.
	Token Secret `json:"token,omitempty"`
	// Addresses and ranges (`192.0.2.0/24`, `192.0.2.10-192.0.2.20`) that may reach the port,
	// beside the cluster's nodes and pods.
	From []string `json:"from,omitempty"`
}

// SetDefaults fills in every field that is not set.
func (c *Cluster) SetDefaults() {
	c.APIVersion = cmp.Or(c.APIVersion, APIVersion)
	c.Kind = cmp.Or(c.Kind, "Cluster")
	c.Name = cmp.Or(strings.ToLower(c.Name), "keelson")
	c.Endpoint = canonicalDomain(c.Endpoint)
	c.Slowdown = cmp.Or(c.Slowdown, 1)
	c.PKI.LeafLifetime = cmp.Or(c.PKI.LeafLifetime, Duration(24*time.Hour))
	c.Backups = c.Backups.WithDefaults()
	c.Consensus.QuotaMiB = cmp.Or(c.Consensus.QuotaMiB, DefaultQuotaMiB)
	c.Kubernetes.setDefaults()
	c.normalise()
	for _, name := range sortedKeys(c.Groups) {
		group := c.Groups[name]
		group.normalise()
		// A name that would collide in lower case stays as it is, for the checks to refuse.
		if _, taken := c.Groups[strings.ToLower(name)]; !taken {
			delete(c.Groups, name)
			name = strings.ToLower(name)
		}
		c.Groups[name] = group
	}
	for i := range c.Addons {
		c.Addons[i].normalise()
	}
}

// Validate is [File.Validate] for the Cluster document alone.
func (c *Cluster) Validate() error { return collectFaults(c.check) }

func (c *Cluster) check(fault faultFunc) {
	if c.APIVersion != APIVersion {
		fault("apiVersion", fmt.Errorf("is %q, and must be %s", c.APIVersion, APIVersion))
	}
	if c.Kind != "Cluster" {
		fault("kind", fmt.Errorf("is %q, and must be Cluster", c.Kind))
	}
	fault("name", CheckName(c.Name))
	fault("endpoint", c.checkEndpoint())
	fault("slowdown", checkBetween(c.Slowdown, 1, 20))
	lifetime := time.Duration(c.PKI.LeafLifetime)
	if lifetime != 0 && (lifetime < 10*time.Minute || lifetime > 365*24*time.Hour) {
		fault("pki.leafLifetime", fmt.Errorf("is %s, and must be from 10m to 365d", lifetime))
	}
	c.Metrics.check(fault.in("metrics"))
	c.Kubernetes.check(fault.in("kubernetes"))
	c.Kubernetes.checkComponents(fault.in("kubernetes"))
	Settings{Time: c.Time, Registries: c.Registries, Host: c.Host}.checkShared(fault, c)
	for _, name := range sortedKeys(c.Groups) {
		fault("groups."+name, CheckName(name))
		c.Groups[name].checkShared(fault.in("groups."+name), c)
	}
	checkAddons(fault, c.Addons)
	c.Backups.check(fault.in("backups"))
	c.Consensus.check(fault.in("consensus"))
}

func (m Metrics) check(fault faultFunc) {
	if m.Token != "" && !m.Token.Hidden() && checkPattern(string(m.Token), `[!-~]{20,500}`, "") != nil {
		const format = "has %d characters, and must have from 20 to 500, all of them ASCII and none a space"
		fault("token", fmt.Errorf(format, len(m.Token)))
	}
	checkSources(fault, m.From)
}

// settings returns those that hold for every node, unless its group or its own document overrides them.
func (c *Cluster) settings() Settings {
	return Settings{Kubelet: c.Kubernetes.Kubelet, Time: c.Time, Registries: c.Registries, Host: c.Host}
}
