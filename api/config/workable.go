package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// checkNew holds a new file, with its defaults set, to the rules that stored configurations need not keep.
// A rule that refuses what a release has taken belongs here, and never under [File.check]: a node could
// no longer start from its seed, or be restored from its backup.
func (f *File) checkNew(fault faultFunc) {
	c := &f.Cluster
	c.Kubernetes.checkWorkable(fault.in("Cluster.kubernetes"))
	checkManifests(fault.in("Cluster"), c.Addons)
	checkAddonSources(fault.in("Cluster"), c.Addons)
	if s3 := c.Backups.S3; s3 != nil {
		fault("Cluster.backups.s3.endpoint", checkURLHost(s3.Endpoint))
		fault("Cluster.backups.s3.secretKey", checkOneLine(s3.SecretKey))
	}
	layers := f.layers()
	for _, l := range layers {
		l.checkWorkable(fault.in(l.path))
		l.Network.checkWorkable(fault.in(l.path+".network"), &c.Kubernetes)
		l.Network.checkNICNames(fault.in(l.path + ".network"))
		f.checkPortsAreDefined(fault.in(l.path), l, layers)
		checkKubeletFields(fault.in(l.kubeletPath()), l.Kubelet)
		l.checkOverrides(fault.in(l.path), layers)
		f.checkMerged(fault, l)
		f.checkKernelWorkable(fault.in(l.path), l)
	}
	fault("Cluster.kubernetes.virtualIP", f.checkVirtualIP())
	for i, n := range f.Nodes {
		fault(nodePath(i)+".match.mac", checkNICAddress(n.Match.MAC))
		if n.Match.UUID != "" {
			const uuid = `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`
			err := checkPattern(n.Match.UUID, uuid, "a UUID of 8-4-4-4-12 hexadecimal digits")
			fault(nodePath(i)+".match.uuid", err)
		}
	}
}

// A layer is the settings of the cluster, of a group or of a node, as they are written.
type layer struct {
	Settings
	path string
	// node and group are what [File.Settings] takes.
	node, group string
}

// layers returns the cluster's, then the groups', then the nodes'.
func (f *File) layers() []layer {
	c := f.Cluster
	all := []layer{{Settings: c.settings(), path: "Cluster"}}
	for _, name := range sortedKeys(c.Groups) {
		all = append(all, layer{Settings: c.Groups[name], path: "Cluster.groups." + name, group: name})
	}
	for i, n := range f.Nodes {
		all = append(all, layer{Settings: n.Settings, path: nodePath(i), node: n.Name})
	}
	return all
}

func (l layer) kubeletPath() string {
	if l.path == "Cluster" {
		return "Cluster.kubernetes.kubelet"
	}
	return l.path + ".kubelet"
}

// checkOverrides is for the lists in which [] brings the default back. That makes sense only over another list.
func (l layer) checkOverrides(fault faultFunc, all []layer) {
	check := func(path, instead string, list func(layer) []string) {
		if own := list(l); own == nil || len(own) > 0 {
			return
		}
		overridden := func(o layer) bool {
			return len(list(o)) > 0 && (o.path == "Cluster" || l.node != "" && o.group != "")
		}
		if !slices.ContainsFunc(all, overridden) {
			fault(path, fmt.Errorf("it is empty, and cannot be switched off; leave it out for %s", instead))
		}
	}
	check("time.servers", "DHCP's or the default server", func(l layer) []string { return l.Time.Servers })
	check("network.nameservers", "DHCP's", func(l layer) []string { return l.Network.Nameservers })
	check("network.search", "DHCP's", func(l layer) []string { return l.Network.Search })
}

// checkMerged is for fields that depend on others, which a layer may have from those below it.
func (f *File) checkMerged(fault faultFunc, l layer) {
	// A layer that sets only some of the lists of links inherits the others.
	isSet := []bool{l.Network.Interfaces != nil, l.Network.Bonds != nil, l.Network.Bridges != nil}
	someLinks := slices.Contains(isSet, true) && slices.Contains(isSet, false)
	if len(l.Kubelet)+len(l.Registries) == 0 && l.HTTPProxy.URL+string(l.HTTPProxy.Password) == "" && !someLinks {
		return
	}
	merged := f.Settings(l.node, l.group)
	if len(l.Kubelet) > 0 {
		checkKubeletConfig(fault.in(l.kubeletPath()), merged.Kubelet, f.Cluster.Kubernetes.FeatureGates)
	}
	fault = fault.in(l.path)
	errUnsent := errors.New("it is never sent, since there is no username")
	for _, host := range sortedKeys(l.Registries) {
		if r := merged.Registries[host]; r.Password != "" && r.Username == "" && l.Registries[host].Password != "" {
			fault("registries."+host+".password", errUnsent)
		}
	}
	if p := merged.HTTPProxy; p.URL != "" && p.Password != "" && p.Username == "" {
		fault("httpProxy.password", errUnsent)
	}
	if someLinks {
		l.Network.checkInherited(fault, merged.Network)
	}
}

// checkInherited reports the faults that arise only between a layer's lists of links and those that it inherits.
func (n Network) checkInherited(fault faultFunc, merged Network) {
	inherited := merged
	if n.Interfaces != nil {
		inherited.Interfaces = nil
	}
	if n.Bonds != nil {
		inherited.Bonds = nil
	}
	if n.Bridges != nil {
		inherited.Bridges = nil
	}
	if collectFaults(n.check) != nil || collectFaults(inherited.check) != nil { // those are reported where they are
		return
	}
	report := func(_ string, err error) {
		if err != nil {
			fault("network", fmt.Errorf("with the links that it inherits, %w", err))
		}
	}
	merged.check(report)
}

func (s Settings) checkWorkable(fault faultFunc) {
	for i, server := range s.Time.Servers {
		fault(itemPath("time.servers", i), checkReachable(server))
	}
	for _, host := range sortedKeys(s.Registries) {
		r := s.Registries[host]
		fault := fault.in("registries." + host)
		fault("", checkReachable(host))
		fault("password", checkOneLine(r.Password))
		for i, mirror := range r.Mirrors {
			fault(itemPath("mirrors", i), checkURLHost(mirror))
		}
	}
	for _, name := range sortedKeys(s.Sysctls) {
		fault("sysctls."+name, checkSysctlValue(s.Sysctls[name]))
	}
	fault("httpProxy.url", checkURLHost(s.HTTPProxy.URL))
	fault("httpProxy.password", checkOneLine(s.HTTPProxy.Password))
	for i, except := range s.HTTPProxy.Except {
		if _, err := netip.ParsePrefix(except); isDashed(except) || err != nil && strings.Contains(except, "/") {
			const format = "%q is not a host, or a range such as 192.0.2.0/24"
			fault(itemPath("httpProxy.except", i), fmt.Errorf(format, except))
		}
	}
	fault("logs.syslog", checkURLHost(s.Logs.Syslog))
	fault("logs.otlp", checkURLHost(s.Logs.OTLP))
}

func (k *Kubernetes) checkWorkable(fault faultFunc) {
	lists := map[string][]string{
		"podCIDRs":          k.PodCIDRs,
		"serviceCIDRs":      k.ServiceCIDRs,
		"loadBalancerCIDRs": k.LoadBalancerCIDRs,
		"nodeSubnet":        {k.NodeSubnet},
	}
	for field, list := range lists {
		for _, text := range list {
			if s, ok := readSpan(text); ok && (s.first.IsLoopback() || s.first.IsMulticast()) {
				fault(field, fmt.Errorf("%s holds loopback or multicast addresses", s))
			}
		}
	}
	for _, san := range k.ExtraSANs {
		fault("extraSANs", checkNotMistyped(san))
	}
	for i, issuer := range k.ServiceAccountIssuers {
		fault(itemPath("serviceAccountIssuers", i), checkURLHost(issuer))
	}
	if k.OIDC != nil {
		fault("oidc.issuer", checkURLHost(k.OIDC.Issuer))
	}
	if k.KMS != nil {
		fault("kms.endpoint", checkURLHost(k.KMS.Endpoint))
	}
	if k.Etcd != nil {
		for i, endpoint := range k.Etcd.Endpoints {
			fault(itemPath("etcd.endpoints", i), checkURLHost(endpoint))
		}
	}
	k.ExtraArgs.checkWorkable(fault.in("extraArgs"))
	k.checkFlagConflicts(fault.in("extraArgs"))
	checkAuditPolicy(fault.in("auditPolicy"), k.AuditPolicy)
}

// checkNotMistyped refuses an address such as 192.0.2.010 or 192.0.2.300, which would pass for a host's name.
func checkNotMistyped(host string) error {
	if _, err := netip.ParseAddr(host); err != nil && host != "" && strings.Trim(host, "0123456789.") == "" {
		return fmt.Errorf("%q is not an IP address: that has four numbers from 0 to 255, without leading zeros", host)
	}
	return nil
}

// checkReachable refuses a host, with or without a port, to which nothing could connect.
func checkReachable(text string) error {
	if strings.Contains(text, "/") { // checkHost refuses it, and what follows its colon is no port
		return nil
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = text, ""
	}
	if number, err := strconv.ParseUint(port, 10, 16); port != "" && (err != nil || number == 0) {
		return errors.New("its port must be from 1 to 65535")
	}
	if address, err := netip.ParseAddr(host); err == nil && (address.IsUnspecified() || address.IsMulticast()) {
		return fmt.Errorf("%s is no machine's address", address)
	}
	return checkNotMistyped(host)
}

// checkURLHost leaves what is no URL to [checkURL].
func checkURLHost(text string) error {
	if u, err := url.Parse(text); err == nil {
		return checkReachable(u.Host)
	}
	return nil
}

func checkOneLine(password Secret) error {
	if strings.ContainsFunc(string(password), unicode.IsControl) {
		return errors.New(`it holds a line end or a control character, as "|" and "\" make; put it in single quotes`)
	}
	return nil
}

func checkSysctlValue(value string) error {
	for word := range strings.FieldsSeq(value) {
		octal, err := strconv.ParseInt(word, 0, 64)
		meant, notNumber := strconv.ParseInt(word, 10, 64)
		if notNumber == nil && (err != nil || octal != meant) {
			return fmt.Errorf("the kernel reads %s as octal; drop the leading zero", word)
		}
	}
	if slices.Contains([]string{"true", "false", "yes", "no"}, strings.ToLower(value)) {
		return fmt.Errorf("is %s, and the kernel takes 1 or 0", value)
	}
	return nil
}
