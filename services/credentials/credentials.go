// Package credentials synthesises Kubernetes' certificates and kubeconfigs from
// the PKI, into ephemeral storage, and renews them.
package credentials

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/pki"
)

// Leaves are renewed when a third of their life has passed.
const lifetime = 24 * time.Hour

// Users and groups that upstream's default roles do not know. The kubernetes
// process binds them.
const (
	AdminGroup    = "keelson:admins"
	APIServerUser = "keelson:apiserver"
	DNSUser       = "keelson:dns"
	// FrontProxyUser is not a user of the apiserver, but the apiserver as seen by aggregated APIs.
	FrontProxyUser = "keelson:front-proxy"
)

// A Holder is who a leaf is for.
type Holder string

// Holders of a kubeconfig.
const (
	Scheduler         Holder = "scheduler"
	ControllerManager Holder = "controller-manager"
	AttachDetach      Holder = "attach-detach"
	Kubelet           Holder = "kubelet"
	Proxy             Holder = "proxy"
	DNS               Holder = "dns"
)

// Clients lists the holders of a kubeconfig.
func Clients() []Holder {
	return []Holder{Scheduler, ControllerManager, AttachDetach, Kubelet, Proxy, DNS}
}

// Holders of a bare leaf.
const (
	APIServerServing    Holder = "apiserver-serving"
	APIServerToKubelet  Holder = "apiserver-to-kubelet"
	APIServerToEtcd     Holder = "apiserver-to-etcd"
	APIServerFrontProxy Holder = "apiserver-front-proxy"
	KubeletServing      Holder = "kubelet-serving"
)

// A Dir is a folder of synthesised files.
type Dir string

// Leaf is the path of a certificate with its key.
func (d Dir) Leaf(h Holder) string { return filepath.Join(string(d), string(h)+".pem") }

// Kubeconfig is the path of a kubeconfig.
func (d Dir) Kubeconfig(h Holder) string { return filepath.Join(string(d), string(h)+".kubeconfig") }

// Bundle is the path of an authority's trusted roots.
func (d Dir) Bundle(n pki.Name) string { return filepath.Join(string(d), string(n)+"-ca.pem") }

// SigningKey is the path of the kubernetes or service-account authority's key.
func (d Dir) SigningKey(n pki.Name) string { return filepath.Join(string(d), string(n)+"-ca.key") }

// Synthesise writes every file afresh, with new keys.
func (d Dir) Synthesise(authorities pki.PKI, id *identity.Identity, address netip.Addr) error {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	var errs []error
	for _, name := range []pki.Name{pki.Kubernetes, pki.Etcd, pki.FrontProxy, pki.ServiceAccount} {
		errs = append(errs, WriteBundle(d.Bundle(name), authorities[name]))
	}
	for _, name := range []pki.Name{pki.Kubernetes, pki.ServiceAccount} {
		key, err := pki.KeyPEM(authorities[name].Key)
		if err != nil {
			return err
		}
		errs = append(errs, durable.WriteFile(d.SigningKey(name), key, 0o600))
	}
	for _, p := range plan(id, address) {
		leaf, err := authorities[p.issuer].Issue(p.request)
		switch {
		case err != nil:
			return err
		case p.kubeconfig:
			errs = append(errs, d.WriteKubeconfig(p.holder, authorities[p.issuer], leaf))
		default:
			errs = append(errs, WriteLeaf(d.Leaf(p.holder), authorities[p.issuer], leaf))
		}
	}
	return errors.Join(errs...)
}

type planned struct {
	holder     Holder
	issuer     pki.Name
	request    pki.Request
	kubeconfig bool
}

func plan(id *identity.Identity, address netip.Addr) []planned {
	user := func(name string, groups ...string) pki.Request {
		return pki.Request{Name: name, Groups: groups, Client: true, Lifetime: lifetime}
	}
	server := func(name string, hosts ...string) pki.Request {
		return pki.Request{Name: name, Hosts: append(hosts, id.Name, address.String()), Lifetime: lifetime}
	}
	return []planned{
		{Scheduler, pki.Kubernetes, user("system:kube-scheduler"), true},
		{ControllerManager, pki.Kubernetes, user("system:kube-controller-manager"), true},
		{AttachDetach, pki.Kubernetes, user("system:serviceaccount:kube-system:attachdetach-controller"), true},
		{Kubelet, pki.Kubernetes, user("system:node:"+id.Name, "system:nodes"), true},
		{Proxy, pki.Kubernetes, user("system:kube-proxy"), true},
		{DNS, pki.Kubernetes, user(DNSUser), true},
		{APIServerServing, pki.Kubernetes, server("kube-apiserver", layout.APIServerAlias, "localhost", "127.0.0.1",
			"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc."+layout.ClusterDomain,
			id.ServiceRange().Addr().Next().String()), false},
		{APIServerToKubelet, pki.Kubernetes, user(APIServerUser), false},
		{APIServerFrontProxy, pki.FrontProxy, user(FrontProxyUser), false},
		{APIServerToEtcd, pki.Etcd, pki.Request{Name: APIServerUser, Client: true}, false},
		{KubeletServing, pki.Kubernetes, server("system:node:" + id.Name), false},
	}
}

// Synthesiser is the service "credentials".
type Synthesiser struct {
	Identity *graph.Value[*identity.Identity]
	PKI      *graph.Value[pki.PKI]
	Address  *graph.Value[netip.Addr]
	// Epoch changes when the clock takes a large step.
	Epoch graph.Key
	Dir   *graph.Value[Dir]
}

// Service returns the service, which writes to dir.
func (s Synthesiser) Service(dir Dir) graph.Service {
	return graph.Service{Name: "credentials", Needs: graph.Keys(s.Identity, s.PKI, s.Address, s.Epoch), Provides: graph.Keys(s.Dir), Run: func(ctx context.Context) error {
		synthesise := func() error { return dir.Synthesise(s.PKI.Get(ctx), s.Identity.Get(ctx), s.Address.Get(ctx)) }
		if err := synthesise(); err != nil {
			return err
		}
		s.Dir.Provide(ctx, dir)
		// The old leaves are still good, so a failed renewal stops nothing.
		for pause := lifetime / 3; graph.Sleep(ctx, pause); {
			if err := synthesise(); err != nil {
				graph.Trouble(ctx, "cannot renew the certificates: "+err.Error())
				pause = time.Minute
			} else {
				graph.Ready(ctx)
				pause = lifetime / 3
			}
		}
		return nil
	}}
}
