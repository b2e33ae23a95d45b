package config

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Settings are what a group or a node can have of its own.
type Settings struct {
	// Fields of upstream's KubeletConfiguration.
	Kubelet Object `json:"kubelet,omitempty"`
	Time    Time   `json:"time,omitzero"`
	// How to reach image registries, by the host and any port in image names. `"*"` stands for all of them.
	Registries map[string]Registry `json:"registries,omitempty"`
	// `true` ends a worker's membership when it is out of touch and its Node has been deleted, as after an autoscaler
	// has deleted its machine. It never holds for a controller.
	Disposable *bool `json:"disposable,omitempty"`
	Host
}

// Host is the part of [Settings] that the Cluster document has at its top.
type Host struct {
	// The Node's labels. One that is dropped here is taken off the Node.
	Labels map[string]string `json:"labels,omitempty"`
	// The Node's taints. One that is dropped here is taken off the Node.
	Taints []Taint `json:"taints,omitzero"`
	// `external` has the kubelet leave a new Node to a cloud controller manager; `none` is the default.
	CloudProvider string  `json:"cloudProvider,omitempty"`
	Network       Network `json:"network,omitzero"`
	// Kernel parameters, such as `vm.swappiness`. One that is dropped gets its earlier value back.
	Sysctls map[string]string `json:"sysctls,omitempty"`
	// Kernel modules to load. One that is dropped stays until the next boot.
	Modules []string `json:"modules,omitzero"`
	// Arguments for the kernel's command line, one to an entry, such as `intel_iommu=on`.
	// A node gets them with its next `keelson upgrade`.
	KernelArguments []string `json:"kernelArguments,omitzero"`
	// Kernel modules' parameters, by the module and then by their names.
	// A node gets them with its next `keelson upgrade`.
	ModuleParameters map[string]map[string]string `json:"moduleParameters,omitempty"`

	HTTPProxy HTTPProxy `json:"httpProxy,omitzero"`
	Logs      Logs      `json:"logs,omitzero"`
	Firewall  Firewall  `json:"firewall,omitzero"`
	// Further disks, for volumes or for etcd.
	// One that is dropped keeps its data, and stays mounted until the next boot.
	Disks []Disk `json:"disks,omitzero"`
	// `false` stops the weekly trim, which tells SSDs and thin disks which blocks are unused.
	Trim     *bool    `json:"trim,omitempty"`
	Watchdog Watchdog `json:"watchdog,omitzero"`
}

// A Taint keeps pods off a node.
type Taint struct {
	Key   string `json:"key"`
	Value string `json:"value,omitempty"`
	// `NoSchedule`, `PreferNoSchedule` or `NoExecute`.
	Effect string `json:"effect"`
}

// Time configures the clock.
type Time struct {
	// NTP servers. By default those from DHCP, or else the cloud's, or else `time.cloudflare.com`.
	Servers []string `json:"servers,omitzero"`
}

// AllRegistries takes the place of a host, for mirrors and CAs that every registry has.
const AllRegistries = "*"

// Registry says how to reach one image registry.
type Registry struct {
	// URLs that are tried in order, before the registry itself. By default those of `"*"`; `[]` means none.
	// `/v2` is added to a path that does not begin or end with it.
	Mirrors []string `json:"mirrors,omitzero"`
	// PEM certificates to trust for the registry and its mirrors.
	Authorities string `json:"authorities,omitempty"`
	// `true` accepts any certificate from this host, also when it is another registry's mirror.
	InsecureSkipVerify *bool `json:"insecureSkipVerify,omitempty"`
	// The user name, which is sent only to this host, also when it is another registry's mirror.
	Username string `json:"username,omitempty"`
	Password Secret `json:"password,omitempty"`
}

// HTTPProxy carries image pulls, and the control plane's requests to the outside.
type HTTPProxy struct {
	// The proxy for image pulls and the control plane's requests, such as `http://proxy.example:3128`.
	URL      string `json:"url,omitempty"`
	Username string `json:"username,omitempty"`
	Password Secret `json:"password,omitempty"`
	// Hosts, `.domains` and ranges to reach directly. The cluster's own ranges and names always are reached directly.
	Except []string `json:"except,omitzero"`
}

// Logs says where the logs of the node's services are copied to.
type Logs struct {
	// A syslog collector: `udp://`, `tcp://` or `tls://`, with a host and a port.
	Syslog string `json:"syslog,omitempty"`
	// An OTLP collector's HTTP endpoint, such as `https://collector.example:4318/v1/logs`.
	OTLP string `json:"otlp,omitempty"`
	// The Authorization header for OTLP.
	Authorization Secret `json:"authorization,omitempty"`
	// PEM certificates to trust for both collectors, in place of the usual ones.
	Authorities string `json:"authorities,omitempty"`
}

// checkShared is for settings that several nodes may have.
func (s Settings) checkShared(fault faultFunc, c *Cluster) {
	s.check(fault, c)
	s.Network.eachAddress(func(path string, _ netip.Prefix) {
		fault("network."+path, errors.New("a static address belongs in a Node document"))
	})
}

func (s Settings) check(fault faultFunc, c *Cluster) {
	c.Kubernetes.checkKubelet(fault.in("kubelet"), s.Kubelet)
	for i, server := range s.Time.Servers {
		if _, err := netip.ParseAddr(server); err != nil {
			fault(itemPath("time.servers", i), checkHost(server))
		}
	}
	for _, host := range sortedKeys(s.Registries) {
		s.Registries[host].check(fault.in("registries."+host), host)
	}
	for _, key := range sortedKeys(s.Labels) {
		fault("labels."+key, checkLabel(key, s.Labels[key]))
	}
	for i, t := range s.Taints {
		fault(itemPath("taints", i), checkLabel(t.Key, t.Value))
		fault(itemPath("taints", i)+".effect", checkOneOf(t.Effect, "NoSchedule", "PreferNoSchedule", "NoExecute"))
		if slices.ContainsFunc(s.Taints[:i], func(o Taint) bool { return o.Key == t.Key && o.Effect == t.Effect }) {
			fault(itemPath("taints", i), errors.New("another has the same key and effect"))
		}
	}
	if s.CloudProvider != "" {
		fault("cloudProvider", checkOneOf(s.CloudProvider, "external", "none"))
	}
	s.Network.check(fault.in("network"))
	for _, key := range sortedKeys(s.Sysctls) {
		fault("sysctls."+key, checkSysctl(key, s.Sysctls[key]))
	}
	for i, name := range s.Modules {
		const what = "a module's name; parameters go under moduleParameters"
		fault(itemPath("modules", i), checkPattern(name, `\w[\w-]{0,54}`, what))
	}
	s.checkKernel(fault)
	s.HTTPProxy.check(fault.in("httpProxy"))
	s.Logs.check(fault.in("logs"))
	s.Firewall.check(fault.in("firewall"))
	checkDisks(fault, s.Disks)
	s.Watchdog.check(fault.in("watchdog"))
}

func checkLabel(key, value string) error {
	const word = `[a-zA-Z0-9]([\w.-]{0,61}[a-zA-Z0-9])?`
	prefix, name, prefixed := strings.Cut(key, "/")
	if !prefixed {
		prefix, name = "none", key
	}
	if checkDomain(prefix) != nil || checkPattern(name, word, "") != nil {
		return fmt.Errorf("%q is not a key that Kubernetes takes", key)
	}
	if prefix == "node-role.kubernetes.io" && (name == "control-plane" || name == "worker") {
		return errors.New("it follows the node's roles")
	}
	return checkPattern(value, "|"+word, "a value that Kubernetes takes: up to 63 letters, digits and inner -_.")
}

func checkSysctl(key, value string) error {
	needed := []string{
		"net.ipv4.ip_forward",
		"net.bridge.bridge-nf-call-iptables",
		"net.bridge.bridge-nf-call-ip6tables",
		"kernel.hostname",
	}
	switch {
	case slices.Contains(needed, strings.ReplaceAll(key, "/", ".")):
		return errors.New("the node sets it itself")
	case value == "" || strings.ContainsAny(value, "\n\x00"):
		return errors.New("the value must be one line")
	}
	return checkPattern(key, `[\w-]+([./][\w-]+)+`, "a kernel parameter's name")
}

func (r Registry) check(fault faultFunc, host string) {
	if host == AllRegistries {
		r.checkForAll(fault)
	} else {
		fault("", checkHost(host))
	}
	for i, mirror := range r.Mirrors {
		u, err := url.Parse(mirror)
		isHTTP := err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
		if !isHTTP && !Secret(mirror).Hidden() {
			// It is not quoted, since it may hold a password.
			fault(itemPath("mirrors", i), errors.New("it is not an http or https URL"))
		}
	}
	fault("authorities", checkCAs(r.Authorities))
	if strings.Contains(r.Username, ":") {
		fault("username", errors.New("it must have no colon"))
	}
}

// checkForAll refuses what would give a password, or a way to pose as any registry, to whoever asks.
func (r Registry) checkForAll(fault faultFunc) {
	errOneHost := errors.New("it cannot be set for all registries; set it under the host of one registry or mirror")
	if r.Username != "" {
		fault("username", errOneHost)
	}
	if r.Password != "" {
		fault("password", errOneHost)
	}
	if r.InsecureSkipVerify != nil {
		fault("insecureSkipVerify", errOneHost)
	}
}

func (p HTTPProxy) check(fault faultFunc) {
	if p.URL != "" {
		fault("url", checkURL(p.URL, "http", "https"))
	}
	for i, except := range p.Except {
		fault(itemPath("except", i), checkPattern(except, `[\w.*:/\[\]-]+`, "one host, domain or range"))
	}
}

func (l Logs) check(fault faultFunc) {
	if l.Syslog != "" {
		fault("syslog", checkURL(l.Syslog, "udp", "tcp", "tls"))
		if u, err := url.Parse(l.Syslog); err == nil && u.Host != "" && u.Port() == "" {
			fault("syslog", errors.New("it lacks a port, such as :514"))
		}
	}
	if l.OTLP != "" {
		fault("otlp", checkURL(l.OTLP, "http", "https"))
	}
	if strings.ContainsAny(string(l.Authorization), "\r\n") {
		fault("authorization", errors.New("it must be one line"))
	}
	fault("authorities", checkCAs(l.Authorities))
}
