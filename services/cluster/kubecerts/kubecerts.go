// Package kubecerts synthesises Kubernetes' certificates and kubeconfigs from
// the PKI, into ephemeral storage, and renews them. A controller signs its own.
// A worker makes its keys, and has a controller sign those.
package kubecerts

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/base/pki"
)

// Users and groups that upstream's default roles do not know. The kubernetes
// process binds them.
const (
	AdminGroup    = "keelson:admins"
	OperatorGroup = "keelson:operators"
	ReaderGroup   = "keelson:readers"
	// UserPrefix comes before the name of one of the cluster's users.
	UserPrefix    = "keelson:user:"
	APIServerUser = "keelson:apiserver"
	DNSUser       = "keelson:dns"
	// NetworkUser enforces policies and announces addresses on each node. StewardUser looks after Nodes and those addresses.
	NetworkUser          = "keelson:network"
	MemberReconcilerUser = "keelson:steward"
	AddonsUser           = "keelson:addons"
	RotatorUser          = "keelson:rotator"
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
	Network           Holder = "network"
	MemberReconciler  Holder = "steward"
	Addons            Holder = "addons"
)

// Clients lists the holders of a kubeconfig on a controller.
func Clients() []Holder {
	return []Holder{Scheduler, ControllerManager, AttachDetach, MemberReconciler, Addons, Kubelet, Proxy, DNS, Network}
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

// Certificate is the path of a certificate with its key.
func (d Dir) Certificate(h Holder) string { return filepath.Join(string(d), string(h)+".pem") }

// Kubeconfig is the path of a kubeconfig.
func (d Dir) Kubeconfig(h Holder) string { return filepath.Join(string(d), string(h)+".kubeconfig") }

// Bundle is the path of an authority's trusted roots.
func (d Dir) Bundle(n pki.Name) string { return filepath.Join(string(d), string(n)+"-ca.pem") }

// SigningKey is the path of the kubernetes or service-account authority's key.
func (d Dir) SigningKey(n pki.Name) string { return filepath.Join(string(d), string(n)+"-ca.key") }

// Anchors is the path of what the apiserver's clients in pods are to trust.
func (d Dir) Anchors() string { return filepath.Join(string(d), "anchors.pem") }

// Signer is the path of the one Kubernetes authority that signs.
func (d Dir) Signer() string { return filepath.Join(string(d), "signer.pem") }

// SecretsKeys is the path of the keys that protect Secrets: a [pki.Keyring] in JSON.
func (d Dir) SecretsKeys() string { return filepath.Join(string(d), "secrets.key") }

// Validity returns when the leaves were written, and when they end. All are renewed together.
func (d Dir) Validity() (issued, ends time.Time, ok bool) {
	info, err1 := os.Stat(d.Certificate(KubeletServing))
	data, err2 := os.ReadFile(d.Certificate(KubeletServing))
	leaf, err3 := pki.ParseCertificate(data)
	if errors.Join(err1, err2, err3) != nil {
		return issued, ends, false
	}
	return info.ModTime(), leaf.Certificate.NotAfter, true
}
