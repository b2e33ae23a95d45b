// Package kubeconfig turns the user's key to the node API into credentials for Kubernetes.
//
// A controller signs a short-lived certificate with the user's role. Its key is made here, and no node sees it.
package kubeconfig

import (
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	authentication "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
)

// PluginCommand is the keelson command that prints a [PluginCredential]. Users' kubeconfigs run it, so its name stays.
const PluginCommand = "kubernetes-credential"

// shortTTL is the lifetime of a certificate that is not handed to the user.
const shortTTL = time.Hour

// A Use says how long a kubeconfig is to work.
type Use int

const (
	// Now is for the command at hand. It goes the way by which the CLI has just reached a controller, since the
	// endpoint may be out of this host's reach, or still lead to the controllers from before a restore.
	Now Use = iota
	// Later is for a file that outlasts any controller. It names the cluster's endpoint, if there is one.
	Later
)

// WithCertificate returns a kubeconfig that holds a certificate and its key, and works without the keelson command.
func WithCertificate(ctx context.Context, cluster conn.Cluster, use Use, ttl time.Duration) ([]byte, error) {
	c, err := issue(ctx, cluster, use, ttl)
	if err != nil {
		return nil, err
	}
	user := &api.AuthInfo{ClientCertificateData: c.reply.GetCertificate(), ClientKeyData: c.key}
	return c.kubeconfig(cluster.Node != "", user)
}

// WithPlugin returns a kubeconfig that holds no key, and has kubectl run this program for each certificate.
// The program is told the top home and the name of the context in it.
func WithPlugin(
	ctx context.Context, cluster conn.Cluster, use Use, top state.Home, contextName string,
) ([]byte, error) {
	c, err := issue(ctx, cluster, use, shortTTL)
	if err != nil {
		return nil, err
	}
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	plugin := &api.ExecConfig{
		APIVersion:      authentication.SchemeGroupVersion.String(),
		InteractiveMode: api.NeverExecInteractiveMode,
		Command:         program,
		Args:            []string{"--context", contextName, PluginCommand},
		Env:             []api.ExecEnvVar{{Name: state.Variable, Value: string(top)}},
		InstallHint:     `Write this file again with "keelson kubeconfig". For another machine, add --ttl.`,
	}
	return c.kubeconfig(cluster.Node != "", &api.AuthInfo{Exec: plugin})
}

// PluginCredential returns what kubectl expects from its exec plugin. It asks to be renewed at half of its lifetime.
func PluginCredential(ctx context.Context, cluster conn.Cluster) (authentication.ExecCredential, error) {
	c, err := issue(ctx, cluster, Now, shortTTL)
	if err != nil {
		return authentication.ExecCredential{}, err
	}
	return authentication.ExecCredential{
		TypeMeta: metav1.TypeMeta{APIVersion: authentication.SchemeGroupVersion.String(), Kind: "ExecCredential"},
		Status: &authentication.ExecCredentialStatus{
			ClientCertificateData: string(c.reply.GetCertificate()),
			ClientKeyData:         string(c.key),
			ExpirationTimestamp:   new(metav1.NewTime(time.Now().Add(shortTTL / 2))),
		},
	}, nil
}

// Client returns a client of the apiserver, whose credential lasts for an hour.
func Client(ctx context.Context, cluster conn.Cluster) (kubernetes.Interface, error) {
	settings, err := Settings(ctx, cluster)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(settings)
}

// Settings returns what a [Client] is made from.
func Settings(ctx context.Context, cluster conn.Cluster) (*rest.Config, error) {
	text, err := WithCertificate(ctx, cluster, Now, shortTTL)
	if err != nil {
		return nil, err
	}
	settings, err := clientcmd.RESTConfigFromKubeConfig(text)
	if err != nil {
		return nil, err
	}
	settings.Timeout = conn.CallTimeout
	return settings, nil
}

// A credential is a certificate for Kubernetes, with its key in PEM.
type credential struct {
	reply  *nodev1.IssueKubernetesCredentialResponse
	key    []byte
	issuer state.Node
	// endpoint is the one to name, if any, and reach is the kind of the issuer's address.
	endpoint string
	reach    state.Reach
}

func issue(ctx context.Context, cluster conn.Cluster, use Use, ttl time.Duration) (credential, error) {
	key, err := pki.NewKey()
	if err != nil {
		return credential{}, err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return credential{}, err
	}
	private, err := pki.KeyPEM(key)
	if err != nil {
		return credential{}, err
	}
	request := &nodev1.IssueKubernetesCredentialRequest{PublicKey: public, Ttl: durationpb.New(ttl)}
	return conn.Call(ctx, cluster, func(ctx context.Context, s *conn.Session) (credential, error) {
		reply, err := s.IssueKubernetesCredential(ctx, request)
		c := credential{reply: reply, key: private, issuer: s.Node, reach: s.Reach()}
		if use == Later {
			c.endpoint = s.LastStatus.GetEndpoint()
		}
		return c, err
	})
}

// server returns the apiserver's address, or "" if none is known. It prefers the endpoint, and then the virtual IP if
// this host is on the controllers' network, unless the user has chosen a node, or has a forwarded port.
func (c credential) server(nodeChosen bool) string {
	virtual := c.reply.GetVirtualIp()
	switch {
	case nodeChosen || c.issuer.Forwarded():
		return c.issuer.Kubernetes
	case c.endpoint != "":
		return c.issuer.At(c.endpoint).Kubernetes
	case virtual != "" && c.reach == state.Inside:
		return c.issuer.At(virtual).Kubernetes
	default:
		return c.issuer.Kubernetes
	}
}

func (c credential) kubeconfig(nodeChosen bool, user *api.AuthInfo) ([]byte, error) {
	server := c.server(nodeChosen)
	if server == "" {
		return nil, fmt.Errorf("%s: this home has no address for its apiserver; leave --node out", c.issuer.Name)
	}
	const name, userName = "keelson", "keelson-admin"
	apiserver := &api.Cluster{
		Server:                   "https://" + server,
		TLSServerName:            c.reply.GetServerName(),
		CertificateAuthorityData: c.reply.GetAuthorities(),
	}
	return clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{name: apiserver},
		AuthInfos:      map[string]*api.AuthInfo{userName: user},
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: userName}},
		CurrentContext: name,
	})
}
