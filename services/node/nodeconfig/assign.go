package nodeconfig

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
)

// A Recipient is a node, as far as its assignment depends on it.
type Recipient struct {
	Name, Group string
	Controller  bool
}

// Assign returns a node's part of a configuration whose defaults are set. It writes every range of addresses as
// prefixes, which is all that a node of an earlier release can read.
func Assign(f *config.File, revision int64, to Recipient) Assignment {
	s, k := f.Settings(to.Name, to.Group), f.Cluster.Kubernetes
	metrics := f.Cluster.Metrics
	metrics.From = config.ExpandRanges(metrics.From)
	a := Assignment{
		Revision:   revision,
		Network:    Network{Network: s.Network, Subnet: k.NodeSubnet},
		Kernel:     Kernel{Sysctls: s.Sysctls, Modules: s.Modules},
		Kubernetes: assignKubernetes(k, s, f.Node(to.Name)),
		Proxy:      assignProxy(s.HTTPProxy, k),
		Names: Names{
			CertificateLifetime: time.Duration(f.Cluster.PKI.LeafLifetime),
			VirtualIP:           k.VirtualIP,
			ExtraSANs:           f.Cluster.APIServerNames(),
			Endpoint:            f.Cluster.Endpoint,
		},
		DNS:        assignDNS(k),
		Time:       s.Time,
		Registries: s.Registries,
		Logs:       s.Logs,
		Metrics:    metrics,
		Firewall:   assignFirewall(s.Firewall, k.NodePortRange, metrics),
		Disks:      s.Disks,
		Require:    f.Cluster.Require,
		Consensus:  f.Cluster.Consensus,
		Taints:     s.Taints,
		Watchdog:   s.Watchdog,
		NoTrim:     config.IsOff(s.Trim),
	}
	a.BootArguments = s.BootArguments()
	a.PlatformLabels = platformLabels(s.Labels)
	if to.Controller {
		a.Backups = f.Cluster.Backups
		k.OpenHealthChecks = k.OpenHealthChecks || f.Cluster.Endpoint != ""
		a.Kubernetes.ControlPlane = assignControlPlane(k)
	}
	return a
}

// assignKubernetes returns what every node gets. Of the configuration's files, that is those which it names itself.
func assignKubernetes(k config.Kubernetes, s config.Settings, own config.Node) Kubernetes {
	assigned := Kubernetes{
		FeatureGates:      k.FeatureGates,
		LoadBalancerCIDRs: config.ExpandRanges(k.LoadBalancerCIDRs),
		Kubelet:           s.Kubelet,
		KubeletArgs:       k.ExtraArgs.Kubelet,
		ExternalCloud:     s.CloudProvider == "external",
		ProviderID:        own.ProviderID,
		Files:             map[string]config.Secret{},
	}
	assigned.MetadataNamespaces = s.Firewall.MetadataNamespaces
	assigned.ExternalAddresses = parseAddresses(own.ExternalAddresses)
	for _, name := range config.NamedFiles(string(encode(assigned))) {
		assigned.Files[name] = k.Files[name]
	}
	return assigned
}

func assignControlPlane(k config.Kubernetes) *ControlPlane {
	return &ControlPlane{
		NodePortRange:         k.NodePortRange,
		Admission:             k.Admission,
		OIDC:                  k.OIDC,
		ServiceAccountIssuers: k.ServiceAccountIssuers,
		Args:                  k.ExtraArgs,
		Etcd:                  k.Etcd,
		Files:                 k.Files,
		KMS:                   k.KMS,
		AuditPolicy:           k.AuditPolicy,
		OpenHealthChecks:      k.OpenHealthChecks,
	}
}

// assignFirewall adds to the operator's rules those that other settings call for.
func assignFirewall(configured config.Firewall, nodePortRange string, metrics config.Metrics) Firewall {
	var firewall Firewall
	for _, rule := range configured.Allow {
		rule.From = config.ExpandRanges(rule.From)
		firewall.Allow = append(firewall.Allow, rule)
	}
	firewall.Allow = append(firewall.Allow, healthCheckRules(nodePortRange)...)
	if metrics.Token != "" {
		firewall.Allow = append(firewall.Allow, config.Rule{
			Ports: strconv.Itoa(layout.MetricsPort),
			From:  append([]string{config.FromMembers, config.FromPods}, metrics.From...),
		})
	}
	for _, rule := range configured.Forward {
		rule.From = config.ExpandRanges(rule.From)
		rule.To = config.ExpandRanges(rule.To)
		firewall.Forward = append(firewall.Forward, rule)
	}
	return firewall
}

// assignProxy adds the cluster's own addresses and names to the proxy's exceptions.
func assignProxy(configured config.HTTPProxy, k config.Kubernetes) Proxy {
	if configured.URL == "" {
		return Proxy{}
	}
	except := slices.Concat(configured.Except, k.PodCIDRs, k.ServiceCIDRs, config.ExpandRanges(k.LoadBalancerCIDRs))
	except = append(except, ".svc", "."+k.ClusterDomain, layout.APIServerAlias, layout.MemberDomain, k.NodeSubnet)
	proxy := Proxy(configured)
	proxy.Except = slices.DeleteFunc(except, func(entry string) bool { return entry == "" })
	return proxy
}

// healthCheckRules open the range of NodePorts, in which Services' health checks listen, but not a component's port
// that lies in it.
func healthCheckRules(nodePortRange string) (rules []config.Rule) {
	low, high, _ := config.ParsePorts(nodePortRange) // it has been validated
	first, last := int(low), int(high)
	open := func(from, to int) {
		if from <= to {
			rules = append(rules, config.Rule{Ports: fmt.Sprintf("%d-%d", from, to)})
		}
	}
	for _, port := range slices.Sorted(slices.Values(append(layout.MonitoringPorts(), layout.DNSServicePort))) {
		if first <= port && port <= last {
			open(first, port-1)
			first = port + 1
		}
	}
	open(first, last)
	return rules
}
