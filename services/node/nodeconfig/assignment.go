// Package nodeconfig is the part of the configuration that is in force on one node.
//
// The node keeps the last that proved good as a "keelson-settings" document, and boots with that.
// One that is on trial is only in memory, so a power cut undoes it.
package nodeconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
)

// An Assignment is all that one node is told of one revision. Each part is a value of the graph.
type Assignment struct {
	// Revision is 0 until the node has had one from etcd.
	Revision   int64          `json:"revision"`
	Network    Network        `json:"network"`
	Kernel     Kernel         `json:"kernel"`
	Kubernetes Kubernetes     `json:"kubernetes"`
	Proxy      Proxy          `json:"proxy"`
	Names      Names          `json:"names"`
	Time       config.Time    `json:"time"`
	Registries Registries     `json:"registries,omitempty"`
	Logs       config.Logs    `json:"logs"`
	Metrics    config.Metrics `json:"metrics"`
	Firewall   Firewall       `json:"firewall,omitzero"`
	Disks      []config.Disk  `json:"disks,omitempty"`
	Require    config.Require `json:"require,omitzero"`
	// Backups are a controller's alone, since they may hold a secret.
	Backups   config.Backups   `json:"backups,omitzero"`
	Consensus config.Consensus `json:"consensus,omitzero"`
	// Taints are for a Node that is being registered. From then on the lead controller keeps them.
	Taints []config.Taint `json:"taints,omitempty"`
}

// Registries are by their hosts.
type Registries map[string]config.Registry

// Network is the links, and the subnet that picks the node's address.
type Network struct {
	config.Network
	Subnet string `json:"subnet,omitempty"`
}

// Firewall is what is open beside the node's own servers.
type Firewall struct {
	Allow   []config.Rule    `json:"allow,omitempty"`
	Forward []config.Forward `json:"forward,omitempty"`
}

// DiskKeys is what concerns the machine before its state is open.
type DiskKeys struct {
	// Network is the last that proved good.
	Network config.Network
	Require config.Require
}

func (a Assignment) volumeDisks() []config.Disk {
	return slices.DeleteFunc(slices.Clone(a.Disks), func(d config.Disk) bool { return d.Use != config.ForVolumes })
}

// etcdDisk has no name if there is none.
func (a Assignment) etcdDisk() config.Disk {
	if i := slices.IndexFunc(a.Disks, func(d config.Disk) bool { return d.Use == config.ForEtcd }); i >= 0 {
		return a.Disks[i]
	}
	return config.Disk{}
}

// A Quota is etcd's, in bytes.
type Quota int64

func (a Assignment) quota() Quota {
	return Quota(cmp.Or(a.Consensus.QuotaMiB, config.DefaultQuotaMiB)) << 20
}

// Kernel is what is set in it.
type Kernel struct {
	Sysctls map[string]string `json:"sysctls,omitempty"`
	Modules []string          `json:"modules,omitempty"`
}

// Names are what certificates are made of.
type Names struct {
	VirtualIP           string        `json:"virtualIP,omitempty"`
	ExtraSANs           []string      `json:"extraSANs,omitempty"`
	CertificateLifetime time.Duration `json:"leafLifetime"`
}

// Kubernetes is what that process is started with.
type Kubernetes struct {
	FeatureGates      map[string]bool          `json:"featureGates,omitempty"`
	LoadBalancerCIDRs []string                 `json:"loadBalancerCIDRs,omitempty"`
	Kubelet           config.Object            `json:"kubelet,omitempty"`
	KubeletArgs       map[string]string        `json:"kubeletArgs,omitempty"`
	ExternalCloud     bool                     `json:"externalCloud,omitempty"`
	ProviderID        string                   `json:"providerID,omitempty"`
	Files             map[string]config.Secret `json:"files,omitempty"`
	// ControlPlane is nil on a worker, which must not learn its secrets.
	ControlPlane *ControlPlane `json:"controlPlane,omitempty"`
}

// ControlPlane is for a controller's components.
type ControlPlane struct {
	NodePortRange         string                   `json:"nodePortRange"`
	Admission             config.Admission         `json:"admission"`
	OIDC                  *config.OIDC             `json:"oidc,omitempty"`
	ServiceAccountIssuers []string                 `json:"serviceAccountIssuers,omitempty"`
	Args                  config.ExtraArgs         `json:"args"`
	Etcd                  *config.Etcd             `json:"etcd,omitempty"`
	Files                 map[string]config.Secret `json:"files,omitempty"`
	KMS                   *config.KMS              `json:"kms,omitempty"`
	AuditPolicy           config.Object            `json:"auditPolicy,omitempty"`
	OpenHealthChecks      bool                     `json:"openHealthChecks,omitempty"`
}

// Proxy is the HTTP proxy, with all of its exceptions. It is empty if there is none.
type Proxy config.HTTPProxy

// Address returns its URL with the user and the password, or "".
func (p Proxy) Address() string {
	u, err := url.Parse(p.URL)
	if err != nil || p.URL == "" {
		return ""
	}
	if p.Username != "" {
		u.User = url.UserPassword(p.Username, string(p.Password))
	}
	return u.String()
}

// Environment returns the variables that have a process use the proxy, but not for the further hosts and ranges.
func (p Proxy) Environment(further ...string) []string {
	if p.Address() == "" {
		return nil
	}
	return []string{
		"HTTP_PROXY=" + p.Address(),
		"HTTPS_PROXY=" + p.Address(),
		"NO_PROXY=" + strings.Join(slices.Concat(p.Except, further), ","),
	}
}

// A Recipient is a node, as far as its assignment depends on it.
type Recipient struct {
	Name, Group string
	Controller  bool
}

// Assign returns a node's part of a configuration whose defaults are set.
func Assign(f *config.File, revision int64, to Recipient) Assignment {
	s, k := f.Settings(to.Name, to.Group), f.Cluster.Kubernetes
	// Nodes get ranges with a prefix length only, which is all that those of an earlier release can read.
	balancers := config.ExpandRanges(k.LoadBalancerCIDRs)
	metrics := f.Cluster.Metrics
	metrics.From = config.ExpandRanges(metrics.From)
	for i, rule := range s.Firewall.Allow {
		s.Firewall.Allow[i].From = config.ExpandRanges(rule.From)
	}
	a := Assignment{
		Revision: revision,
		Network:  Network{s.Network, k.NodeSubnet},
		Kernel:   Kernel{s.Sysctls, s.Modules},
		Names: Names{
			CertificateLifetime: time.Duration(f.Cluster.PKI.LeafLifetime),
			VirtualIP:           k.VirtualIP,
			ExtraSANs:           k.ExtraSANs,
		},
		Time:       s.Time,
		Registries: s.Registries,
		Logs:       s.Logs,
		Metrics:    metrics,
		Taints:     s.Taints,
		Disks:      s.Disks,
		Require:    f.Cluster.Require,
		Consensus:  f.Cluster.Consensus,
		Kubernetes: Kubernetes{
			FeatureGates:      k.FeatureGates,
			LoadBalancerCIDRs: balancers,
			Kubelet:           s.Kubelet,
			KubeletArgs:       k.ExtraArgs.Kubelet,
			ExternalCloud:     s.CloudProvider == "external",
			ProviderID:        f.Node(to.Name).ProviderID,
			Files:             map[string]config.Secret{},
		},
	}
	for _, name := range config.NamedFiles(string(encode(a.Kubernetes))) {
		a.Kubernetes.Files[name] = k.Files[name]
	}
	if to.Controller {
		a.Backups = f.Cluster.Backups
		a.Kubernetes.ControlPlane = &ControlPlane{
			k.NodePortRange,
			k.Admission,
			k.OIDC,
			k.ServiceAccountIssuers,
			k.ExtraArgs,
			k.Etcd,
			k.Files,
			k.KMS,
			k.AuditPolicy,
			k.OpenHealthChecks,
		}
	}
	// Services' health checks listen in the range of NodePorts.
	a.Firewall.Allow = slices.Concat(s.Firewall.Allow, []config.Rule{{Ports: k.NodePortRange}})
	for _, rule := range s.Firewall.Forward {
		rule.From, rule.To = config.ExpandRanges(rule.From), config.ExpandRanges(rule.To)
		a.Firewall.Forward = append(a.Firewall.Forward, rule)
	}
	if metrics.Token != "" {
		a.Firewall.Allow = append(a.Firewall.Allow, config.Rule{
			Ports: strconv.Itoa(layout.MetricsPort),
			From:  append([]string{config.FromMembers, config.FromPods}, metrics.From...),
		})
	}
	if s.HTTPProxy.URL != "" {
		a.Proxy = Proxy(s.HTTPProxy)
		a.Proxy.Except = slices.DeleteFunc(slices.Concat(
			s.HTTPProxy.Except,
			k.PodCIDRs,
			k.ServiceCIDRs,
			balancers,
			[]string{
				".svc",
				"." + k.ClusterDomain,
				layout.APIServerAlias,
				layout.MemberDomain,
				k.NodeSubnet,
			},
		), func(entry string) bool { return entry == "" })
	}
	return a
}

func encode[T any](part T) []byte {
	data, _ := json.Marshal(part) // no part of an assignment can fail
	return data
}

// same takes no notice of whether an empty list is nil.
func same[T any](a, b T) bool { return bytes.Equal(encode(a), encode(b)) }

// The services that a change can disturb.
const (
	NetworkService    = "network"
	KernelService     = "tuning"
	ContainerdService = "containerd"
	KubernetesService = "kubernetes"
	DisksService      = "disks"
	EtcdDiskService   = "etcd-disk"
	DiskKeysService   = "custody"
	ConsensusService  = "consensus"
)

// Disturbs names the services that are restarted or set up again, when a takes the place of old. With none it needs no trial.
func (a Assignment) Disturbs(old Assignment) (services []string) {
	add := func(name string, unchanged bool) {
		if !unchanged {
			services = append(services, name)
		}
	}
	add(NetworkService, same(a.Network, old.Network))
	add(KernelService, same(a.Kernel, old.Kernel))
	add(ContainerdService, same(a.Proxy, old.Proxy))
	add(KubernetesService, same(a.Proxy, old.Proxy) && same(a.Kubernetes, old.Kubernetes))
	add(DisksService, slices.Equal(a.volumeDisks(), old.volumeDisks()))
	add(EtcdDiskService, a.etcdDisk() == old.etcdDisk() || a.Kubernetes.ControlPlane == nil)
	add(ConsensusService, a.quota() == old.quota() || a.Kubernetes.ControlPlane == nil)
	add(DiskKeysService, a.Require == old.Require)
	return services
}

// Secrets returns those that the assignment holds, which the node keeps out of its logs.
func (a Assignment) Secrets() []config.Secret {
	all := []config.Secret{a.Proxy.Password, a.Logs.Authorization, a.Metrics.Token}
	if a.Backups.S3 != nil {
		all = append(all, a.Backups.S3.SecretKey)
	}
	for _, r := range a.Registries {
		all = append(all, r.Password)
	}
	all = append(all, config.ExtraArgs{Kubelet: a.Kubernetes.KubeletArgs}.Secrets()...)
	if c := a.Kubernetes.ControlPlane; c != nil {
		all = append(slices.AppendSeq(all, maps.Values(c.Files)), c.Args.Secrets()...)
		if c.Etcd != nil {
			all = append(all, c.Etcd.Key)
		}
		if c.KMS != nil {
			all = append(all, c.KMS.Key)
		}
	}
	return slices.AppendSeq(all, maps.Values(a.Kubernetes.Files))
}

// AllFiles returns those that the node is to have.
func (k Kubernetes) AllFiles() map[string]config.Secret {
	if k.ControlPlane != nil {
		return k.ControlPlane.Files
	}
	return k.Files
}
