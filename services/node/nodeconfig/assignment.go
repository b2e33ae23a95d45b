// Package nodeconfig holds the part of the cluster's configuration that is in force on one node, and provides it to the
// node's services.
//
// The node stores the last [Assignment] that proved good as a "keelson-settings" document, and boots with that. One
// that is on trial is only in memory, so a power cut undoes it.
package nodeconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/api/config"
)

// An Assignment is all that one node is told of one revision of the configuration. Each part is one of the [Outputs].
type Assignment struct {
	// Revision is 0 until the node has had one from etcd.
	Revision   int64          `json:"revision"`
	Network    Network        `json:"network"`
	Kernel     Kernel         `json:"kernel"`
	Kubernetes Kubernetes     `json:"kubernetes"`
	Proxy      Proxy          `json:"proxy"`
	Names      Names          `json:"names"`
	DNS        DNS            `json:"dns,omitzero"`
	Time       config.Time    `json:"time"`
	Registries Registries     `json:"registries,omitempty"`
	Logs       config.Logs    `json:"logs"`
	Metrics    config.Metrics `json:"metrics"`
	Firewall   Firewall       `json:"firewall,omitzero"`
	Disks      []config.Disk  `json:"disks,omitempty"`
	Require    config.Require `json:"require,omitzero"`
	// Backups go to controllers alone, since they may hold a secret.
	Backups   config.Backups   `json:"backups,omitzero"`
	Consensus config.Consensus `json:"consensus,omitzero"`
	// Taints are for a Node that is being registered. From then on the active controller maintains them.
	Taints []config.Taint `json:"taints,omitempty"`
	// PlatformLabels are for such a Node too. They are the labels that take the place of the platform's.
	PlatformLabels map[string]string `json:"platformLabels,omitempty"`

	Watchdog config.Watchdog `json:"watchdog,omitzero"`
	NoTrim   bool            `json:"noTrim,omitempty"`
	// BootArguments are only compared with those of the boot file, which the node cannot sign.
	BootArguments []string `json:"bootArguments,omitempty"`
}

// Registries are the settings for container registries, by host.
type Registries map[string]config.Registry

// Network holds the settings of the links, and the subnet that picks the node's primary address.
type Network struct {
	config.Network
	Subnet string `json:"subnet,omitempty"`
}

// Firewall says what the firewall lets through, beside the traffic of the node's own servers.
type Firewall struct {
	Allow   []config.Rule    `json:"allow,omitempty"`
	Forward []config.Forward `json:"forward,omitempty"`
}

// DiskKeys holds the settings that matter before the state partition is unlocked.
type DiskKeys struct {
	// Network is the last that proved good, and never one that is on trial.
	Network config.Network
	Require config.Require
}

func (a Assignment) volumeDisks() []config.Disk {
	return slices.DeleteFunc(slices.Clone(a.Disks), func(d config.Disk) bool { return d.Use != config.ForVolumes })
}

// etcdDisk returns the further disk for etcd, or the zero disk.
func (a Assignment) etcdDisk() config.Disk {
	if i := slices.IndexFunc(a.Disks, func(d config.Disk) bool { return d.Use == config.ForEtcd }); i >= 0 {
		return a.Disks[i]
	}
	return config.Disk{}
}

// A Quota is the most that etcd's database may hold, in bytes.
type Quota int64

func (a Assignment) quota() Quota {
	return Quota(cmp.Or(a.Consensus.QuotaMiB, config.DefaultQuotaMiB)) << 20
}

// Kernel holds the sysctls to set and the modules to load.
type Kernel struct {
	Sysctls map[string]string `json:"sysctls,omitempty"`
	Modules []string          `json:"modules,omitempty"`
}

// Names are the settings that Kubernetes' certificates depend on.
type Names struct {
	VirtualIP           string        `json:"virtualIP,omitempty"`
	ExtraSANs           []string      `json:"extraSANs,omitempty"`
	CertificateLifetime time.Duration `json:"leafLifetime"`
	// Endpoint is the load balancer in front of the controllers. It is among the ExtraSANs too.
	Endpoint string `json:"endpoint,omitempty"`
}

// Kubernetes holds the settings that the kubernetes process is started with.
type Kubernetes struct {
	FeatureGates      map[string]bool          `json:"featureGates,omitempty"`
	LoadBalancerCIDRs []string                 `json:"loadBalancerCIDRs,omitempty"`
	Kubelet           config.Object            `json:"kubelet,omitempty"`
	KubeletArgs       map[string]string        `json:"kubeletArgs,omitempty"`
	ExternalCloud     bool                     `json:"externalCloud,omitempty"`
	ProviderID        string                   `json:"providerID,omitempty"`
	Files             map[string]config.Secret `json:"files,omitempty"`
	// ExternalAddresses are nil if the platform's count, and empty if the Node is to have none.
	ExternalAddresses  []netip.Addr `json:"externalAddresses,omitzero"`
	MetadataNamespaces []string     `json:"metadataNamespaces,omitempty"`
	// ControlPlane is nil on a worker, which must not learn its secrets.
	ControlPlane *ControlPlane `json:"controlPlane,omitempty"`
}

// ControlPlane holds the settings of the apiserver, the scheduler and the controller-manager.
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

// Address returns the proxy's URL with the user and the password, or "" if there is no proxy.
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

// Environment returns the variables that make a process use the proxy. The arguments are more hosts and ranges to reach
// without it.
func (p Proxy) Environment(except ...string) []string {
	if p.Address() == "" {
		return nil
	}
	return []string{
		"HTTP_PROXY=" + p.Address(),
		"HTTPS_PROXY=" + p.Address(),
		"NO_PROXY=" + strings.Join(slices.Concat(p.Except, except), ","),
	}
}

// Disturbs names the services that are restarted or set up again when a takes the place of old. An assignment that
// disturbs none needs no trial.
func (a Assignment) Disturbs(old Assignment) []string {
	isController := a.Kubernetes.ControlPlane != nil
	proxyChanged := !same(a.Proxy, old.Proxy)
	var services []string
	add := func(name string, changed bool) {
		if changed {
			services = append(services, name)
		}
	}
	add(NetworkService, !same(a.Network, old.Network))
	add(KernelService, !same(a.Kernel, old.Kernel))
	add(ContainerdService, proxyChanged)
	add(KubernetesService, proxyChanged || !same(a.Kubernetes, old.Kubernetes))
	add(DisksService, !slices.Equal(a.volumeDisks(), old.volumeDisks()))
	add(EtcdDiskService, isController && a.etcdDisk() != old.etcdDisk())
	add(ConsensusService, isController && a.quota() != old.quota())
	add(DiskKeysService, a.Require != old.Require)
	return services
}

func encode[T any](part T) []byte {
	data, _ := json.Marshal(part) // no part of an assignment can fail
	return data
}

// same compares values as they would be stored, so it takes no notice of whether an empty list is nil.
func same[T any](a, b T) bool { return bytes.Equal(encode(a), encode(b)) }

// These are the names of the services that a change can disturb.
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

// Secrets returns all the secrets in the assignment, which the node keeps out of its logs.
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
		all = slices.AppendSeq(all, maps.Values(c.Files))
		all = append(all, c.Args.Secrets()...)
		if c.Etcd != nil {
			all = append(all, c.Etcd.Key)
		}
		if c.KMS != nil {
			all = append(all, c.KMS.Key)
		}
	}
	return slices.AppendSeq(all, maps.Values(a.Kubernetes.Files))
}

// AllFiles returns the files that the node is to have: all of them on a controller, and the kubelet's on a worker.
func (k Kubernetes) AllFiles() map[string]config.Secret {
	if k.ControlPlane != nil {
		return k.ControlPlane.Files
	}
	return k.Files
}
