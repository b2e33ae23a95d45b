package kubecerts

import (
	"errors"
	"net/netip"
	"os"
	"slices"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

type planned struct {
	holder  Holder
	issuer  pki.Name
	request pki.Request
}

func user(name string, groups ...string) pki.Request {
	return pki.Request{Name: name, Groups: groups, Client: true}
}

func server(name string, hosts ...[]string) pki.Request {
	return pki.Request{Name: name, Hosts: slices.Compact(slices.Sorted(slices.Values(slices.Concat(hosts...))))}
}

// everyNode lists the leaves that a worker has too.
func everyNode(name string, addresses []netip.Addr) []planned {
	return []planned{
		{Kubelet, pki.Kubernetes, user("system:node:"+name, "system:nodes")},
		{KubeletServing, pki.Kubernetes, server("system:node:"+name, []string{name}, ranges.Strings(addresses))},
		{Proxy, pki.Kubernetes, user("system:kube-proxy")},
		{DNS, pki.Kubernetes, user(DNSUser)},
		{Network, pki.Kubernetes, user(NetworkUser)},
	}
}

func controlPlane(id *identity.Identity, names nodeconfig.Names, addresses []netip.Addr) []planned {
	hosts := []string{
		id.Name,
		identity.MemberName(id.Name),
		layout.APIServerAlias,
		"localhost",
		"127.0.0.1",
		"::1",
		"kubernetes",
		"kubernetes.default",
		"kubernetes.default.svc",
		"kubernetes.default.svc." + id.Cluster.Kubernetes.ClusterDomain,
	}
	for _, services := range id.ServiceRanges() {
		hosts = append(hosts, ranges.Gateway(services).String())
	}
	if names.VirtualIP != "" {
		hosts = append(hosts, names.VirtualIP)
	}
	return []planned{
		{Scheduler, pki.Kubernetes, user("system:kube-scheduler")},
		{ControllerManager, pki.Kubernetes, user("system:kube-controller-manager")},
		{AttachDetach, pki.Kubernetes, user("system:serviceaccount:kube-system:attachdetach-controller")},
		{MemberReconciler, pki.Kubernetes, user(MemberReconcilerUser)},
		{Addons, pki.Kubernetes, user(AddonsUser)},
		{APIServerServing, pki.Kubernetes, server("kube-apiserver", hosts, ranges.Strings(addresses), names.ExtraSANs)},
		{APIServerToKubelet, pki.Kubernetes, user(APIServerUser)},
		{APIServerFrontProxy, pki.FrontProxy, user(FrontProxyUser)},
		{APIServerToEtcd, pki.Etcd, pki.Request{Name: APIServerUser, Client: true}},
	}
}

// Synthesise writes every file of a controller afresh, with new keys.
func (d Dir) Synthesise(
	authorities pki.PKI,
	id *identity.Identity,
	names nodeconfig.Names,
	addresses ...netip.Addr,
) error {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	kubernetes := authorities[pki.Kubernetes]
	var errs []error
	errs = append(errs, atomicfile.WriteFile(d.Anchors(), kubernetes.Anchors(), 0o644))
	errs = append(errs, atomicfile.WriteFile(d.Signer(), pki.CertificatesPEM(kubernetes.Certificate), 0o644))
	for _, name := range []pki.Name{pki.Kubernetes, pki.Etcd, pki.FrontProxy, pki.ServiceAccount} {
		errs = append(errs, WriteBundle(d.Bundle(name), authorities[name]))
	}
	for _, name := range []pki.Name{pki.Kubernetes, pki.ServiceAccount} {
		key, err := pki.KeyPEM(authorities[name].Key)
		if err != nil {
			return err
		}
		errs = append(errs, atomicfile.WriteFile(d.SigningKey(name), key, 0o600))
	}
	for _, p := range append(controlPlane(id, names, addresses), everyNode(id.Name, addresses)...) {
		if p.issuer != pki.Etcd { // which does not depend on the clock
			p.request.Lifetime = names.CertificateLifetime
		}
		leaf, err := authorities[p.issuer].Issue(p.request)
		if err != nil {
			return err
		}
		errs = append(errs, d.write(p.holder, authorities[p.issuer], leaf))
	}
	return errors.Join(errs...)
}

func (d Dir) write(holder Holder, authority *pki.CA, leaf pki.Certificate) error {
	if slices.Contains(Clients(), holder) {
		return d.WriteKubeconfig(holder, authority, leaf)
	}
	return WriteCertificate(d.Certificate(holder), authority, leaf)
}
