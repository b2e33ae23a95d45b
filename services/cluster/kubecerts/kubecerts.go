// Package kubecerts issues the certificates and kubeconfigs of Kubernetes' components, and renews them. They are
// short-lived, and are written to ephemeral storage at every boot. Each component has an identity of its own.
//
// A controller holds the CAs, and signs its own certificates. A worker makes its keys, and has a controller sign them.
package kubecerts

import (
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
	// NetworkUser enforces policies and announces addresses on each node.
	NetworkUser = "keelson:network"
	// MemberReconcilerUser manages Nodes, and assigns the addresses that are announced.
	MemberReconcilerUser = "keelson:steward"
	AddonsUser           = "keelson:addons"
	RotatorUser          = "keelson:rotator"
	BackupsUser          = "keelson:backups"
	// FrontProxyUser is not a user of the apiserver, but the apiserver as seen by aggregated APIs.
	FrontProxyUser = "keelson:front-proxy"
)

// A Component is the component that a certificate is for. It names the certificate's files.
type Component string

// The components that have a kubeconfig.
const (
	Scheduler         Component = "scheduler"
	ControllerManager Component = "controller-manager"
	AttachDetach      Component = "attach-detach"
	Kubelet           Component = "kubelet"
	Proxy             Component = "proxy"
	DNS               Component = "dns"
	Network           Component = "network"
	MemberReconciler  Component = "steward"
	Addons            Component = "addons"
)

// Clients lists the components that have a kubeconfig on a controller.
func Clients() []Component {
	return []Component{
		Scheduler,
		ControllerManager,
		AttachDetach,
		MemberReconciler,
		Addons,
		Kubelet,
		Proxy,
		DNS,
		Network,
	}
}

// The components that have only a certificate.
const (
	APIServerServing    Component = "apiserver-serving"
	APIServerToKubelet  Component = "apiserver-to-kubelet"
	APIServerToEtcd     Component = "apiserver-to-etcd"
	APIServerFrontProxy Component = "apiserver-front-proxy"
	KubeletServing      Component = "kubelet-serving"
)

// A Dir is a directory of issued certificates and kubeconfigs.
type Dir string

// Certificate is the path of a certificate with its key.
func (d Dir) Certificate(h Component) string { return filepath.Join(string(d), string(h)+".pem") }

// Kubeconfig is the path of a kubeconfig.
func (d Dir) Kubeconfig(h Component) string { return filepath.Join(string(d), string(h)+".kubeconfig") }

// Bundle is the path of the certificates that are trusted for a CA.
func (d Dir) Bundle(n pki.Name) string { return filepath.Join(string(d), string(n)+"-ca.pem") }

// SigningKey is the path of the kubernetes or service-account CA's key.
func (d Dir) SigningKey(n pki.Name) string { return filepath.Join(string(d), string(n)+"-ca.key") }

// Anchors is the path of what the apiserver's clients in pods are to trust.
func (d Dir) Anchors() string { return filepath.Join(string(d), "anchors.pem") }

// Signer is the path of the one Kubernetes CA that signs.
func (d Dir) Signer() string { return filepath.Join(string(d), "signer.pem") }

// SecretsKeys is the path of the keys that protect Secrets: a [pki.Keyring] in JSON.
func (d Dir) SecretsKeys() string { return filepath.Join(string(d), "secrets.key") }

// Validity returns when the certificates were written, and when they expire. All are renewed together.
func (d Dir) Validity() (issued, ends time.Time, ok bool) {
	path := d.Certificate(KubeletServing)
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}, time.Time{}, false
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return time.Time{}, time.Time{}, false
	}
	parsed, err := pki.ParseCertificate(data)
	if err != nil {
		return time.Time{}, time.Time{}, false
	}
	return info.ModTime(), parsed.Certificate.NotAfter, true
}
