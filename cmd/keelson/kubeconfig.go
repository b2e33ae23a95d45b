package main

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authentication "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/state"
)

const (
	pluginTTL = time.Hour
	// pluginCommand is what kubeconfigs run, so its name stays.
	pluginCommand = "kubernetes-credential"
)

// A grant is a certificate for Kubernetes. Its key is made here, and the node never sees it.
type grant struct {
	*nodev1.IssueKubernetesCredentialResponse
	key  []byte
	from state.Node
}

func (c *cli) issue(ctx context.Context, ttl time.Duration) (g grant, err error) {
	key, err := pki.NewKey()
	if err != nil {
		return g, err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return g, err
	}
	if g.key, err = pki.KeyPEM(key); err != nil {
		return g, err
	}
	err = c.onController(ctx, bounded(func(ctx context.Context, s *session) (err error) {
		g.from = s.node
		g.IssueKubernetesCredentialResponse, err = s.IssueKubernetesCredential(
			ctx,
			&nodev1.IssueKubernetesCredentialRequest{PublicKey: public, Ttl: durationpb.New(ttl)},
		)
		return err
	}))
	return g, err
}

// writeKubeconfig returns one that holds a certificate, or else runs this program for each.
func (c *cli) writeKubeconfig(ctx context.Context, ttl time.Duration, renewing bool) ([]byte, error) {
	g, err := c.issue(ctx, ttl)
	if err != nil {
		return nil, err
	}
	server := g.from.Kubernetes
	if virtual := g.GetVirtualIp(); virtual != "" && c.node == "" && !g.from.Forwarded() {
		server = g.from.At(virtual).Kubernetes
	} else if server == "" {
		return nil, named(g.from.Name, errors.New("this home has no address for its apiserver; leave --node out"))
	}
	credential := &api.AuthInfo{ClientCertificateData: g.GetCertificate(), ClientKeyData: g.key}
	if renewing {
		program, err := os.Executable()
		if err != nil {
			return nil, err
		}
		credential = &api.AuthInfo{
			Exec: &api.ExecConfig{
				APIVersion:      authentication.SchemeGroupVersion.String(),
				InteractiveMode: api.NeverExecInteractiveMode,
				Command:         program,
				Args:            []string{"--context", c.context, pluginCommand},
				Env:             []api.ExecEnvVar{{Name: state.Variable, Value: string(c.top)}},
				InstallHint:     `Write this file again with "keelson kubeconfig". For another machine, add --ttl.`,
			},
		}
	}
	const name, user = "keelson", "keelson-admin"
	return clientcmd.Write(api.Config{
		Clusters: map[string]*api.Cluster{
			name: {
				Server:                   "https://" + server,
				TLSServerName:            g.GetServerName(),
				CertificateAuthorityData: g.GetAuthorities(),
			},
		},
		AuthInfos:      map[string]*api.AuthInfo{user: credential},
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: user}},
		CurrentContext: name,
	})
}

func (c *cli) kubeconfig() *cobra.Command {
	var ttl time.Duration
	var cmd *cobra.Command
	cmd = command(
		"kubeconfig",
		"Print a kubeconfig with your role, whose short-lived credentials renew themselves",
		func(ctx context.Context, _ []string) error {
			renewing := !cmd.Flags().Changed("ttl")
			if renewing {
				ttl = pluginTTL
			}
			kubeconfig, err := c.writeKubeconfig(ctx, ttl, renewing)
			if err == nil {
				_, err = os.Stdout.Write(kubeconfig)
			}
			return err
		},
	)
	cmd.Flags().
		Var((*duration)(&ttl), "ttl", "put in a certificate that lasts so long, from 1m to 365d, and needs no keelson")
	return cmd
}

func (c *cli) credentialPlugin() *cobra.Command {
	cmd := command(
		pluginCommand,
		"Print a credential, as kubectl's exec plugin",
		func(ctx context.Context, _ []string) error {
			g, err := c.issue(ctx, pluginTTL)
			if err != nil {
				return err
			}
			return json.NewEncoder(os.Stdout).Encode(authentication.ExecCredential{
				TypeMeta: metav1.TypeMeta{
					APIVersion: authentication.SchemeGroupVersion.String(),
					Kind:       "ExecCredential",
				},
				Status: &authentication.ExecCredentialStatus{
					ClientCertificateData: string(g.GetCertificate()),
					ClientKeyData:         string(g.key),
					ExpirationTimestamp:   new(metav1.NewTime(time.Now().Add(pluginTTL / 2))),
				},
			})
		},
	)
	cmd.Hidden = true
	return cmd
}
