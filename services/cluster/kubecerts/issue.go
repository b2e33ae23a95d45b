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

// A planned certificate is one that a node is to have.
type planned struct {
	component Component
	issuer    pki.Name
	request   pki.Request
}

func user(name string, groups ...string) pki.Request {
	return pki.Request{Name: name, Groups: groups, Client: true}
}

func server(name string, hosts ...[]string) pki.Request {
	return pki.Request{Name: name, Hosts: slices.Compact(slices.Sorted(slices.Values(slices.Concat(hosts...))))}
}

// everyNode lists the certificates that a worker has too.
func everyNode(name string, addresses []netip.Addr) []planned {
	return []planned{
		{Kubelet, pki.Kubernetes, user("system:node:"+name, "system:nodes")},
		{KubeletServing, pki.Kubernetes, server("system:node:"+name, []string{name}, ranges.Strings(addresses))},
		{Proxy, pki.Kubernetes, user("system:kube-proxy")},
		{DNS, pki.Kubernetes, user(DNSUser)},
		{Network, pki.Kubernetes, user(NetworkUser)},
	}
}

// controlPlane lists the certificates that only a controller has.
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
		{APIServerToEtcd, pki.Etcd, user(APIServerUser)},
	}
}

// Issue issues a controller's certificates, for new keys, and writes all of its files. The files do not depend on
// each other, so one that cannot be written does not stop the rest.
func (d Dir) Issue(cas pki.PKI, id *identity.Identity, names nodeconfig.Names, addresses ...netip.Addr) error {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	errs := []error{d.writeCAs(cas)}
	for _, p := range append(controlPlane(id, names, addresses), everyNode(id.Name, addresses)...) {
		if p.issuer != pki.Etcd { // etcd's certificates never expire, so that etcd does not depend on the clock.
			p.request.Lifetime = names.CertificateLifetime
		}
		certificate, err := cas[p.issuer].Issue(p.request)
		if err != nil {
			return err
		}
		errs = append(errs, d.write(p.component, cas[p.issuer], certificate))
	}
	return errors.Join(errs...)
}

// writeCAs writes the CAs' certificates, and the two keys with which Kubernetes itself signs.
func (d Dir) writeCAs(cas pki.PKI) error {
	kubernetes := cas[pki.Kubernetes]
	var errs []error
	errs = append(errs, atomicfile.WriteFile(d.Anchors(), kubernetes.Anchors(), 0o644))
	errs = append(errs, atomicfile.WriteFile(d.Signer(), pki.CertificatesPEM(kubernetes.Certificate), 0o644))
	for _, name := range []pki.Name{pki.Kubernetes, pki.Etcd, pki.FrontProxy, pki.ServiceAccount} {
		errs = append(errs, WriteBundle(d.Bundle(name), cas[name]))
	}
	for _, name := range []pki.Name{pki.Kubernetes, pki.ServiceAccount} {
		key, err := pki.KeyPEM(cas[name].Key)
		if err != nil {
			return err
		}
		errs = append(errs, atomicfile.WriteFile(d.SigningKey(name), key, 0o600))
	}
	return errors.Join(errs...)
}

func (d Dir) write(component Component, ca *pki.CA, certificate pki.Certificate) error {
	if slices.Contains(Clients(), component) {
		return d.WriteKubeconfig(component, ca, certificate)
	}
	return WriteCertificate(d.Certificate(component), ca, certificate)
}
