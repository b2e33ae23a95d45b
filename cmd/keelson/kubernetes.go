package main

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	kubecli "k8s.io/component-base/cli"
	kubectl "k8s.io/kubectl/pkg/cmd"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/services/pki"
)

const defaultTTL = 24 * time.Hour

// issue returns an administrator's kubeconfig. Its key is made here, and the node never sees it.
func (c *cli) issue(ctx context.Context, ttl time.Duration) (kubeconfig []byte, err error) {
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	public, err1 := x509.MarshalPKIXPublicKey(key.Public())
	private, err2 := pki.KeyPEM(key)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	err = c.onController(ctx, bounded(func(ctx context.Context, s *session) error {
		reply, err := s.IssueKubernetesCredential(ctx, &nodev1.IssueKubernetesCredentialRequest{PublicKey: public, Ttl: durationpb.New(ttl)})
		if err != nil {
			return err
		}
		server := s.node.Kubernetes
		if virtual := reply.GetVirtualIp(); virtual != "" && c.node == "" && !s.node.Forwarded() {
			server = s.node.At(virtual).Kubernetes
		} else if server == "" {
			return errors.New("this home has no address for its apiserver; leave --node out")
		}
		const name, user = "keelson", "keelson-admin"
		kubeconfig, err = clientcmd.Write(api.Config{
			Clusters:  map[string]*api.Cluster{name: {Server: "https://" + server, TLSServerName: reply.GetServerName(), CertificateAuthorityData: reply.GetAuthorities()}},
			AuthInfos: map[string]*api.AuthInfo{user: {ClientCertificateData: reply.GetCertificate(), ClientKeyData: private}},
			Contexts:  map[string]*api.Context{name: {Cluster: name, AuthInfo: user}}, CurrentContext: name,
		})
		return err
	}))
	return kubeconfig, err
}

func (c *cli) kubeconfig() *cobra.Command {
	ttl := defaultTTL
	cmd := command("kubeconfig", "Print an administrator's kubeconfig", func(ctx context.Context, _ []string) error {
		kubeconfig, err := c.issue(ctx, ttl)
		if err == nil {
			_, err = os.Stdout.Write(kubeconfig)
		}
		return err
	})
	cmd.Flags().Var((*duration)(&ttl), "ttl", "how long it works, from 1m to 365d")
	return cmd
}

func (c *cli) kubectl() *cobra.Command {
	return &cobra.Command{Use: "kubectl ARGS...", Short: "Run kubectl on the cluster", DisableFlagParsing: true, RunE: func(cmd *cobra.Command, args []string) error {
		kubeconfig := []byte{}
		if needsCredentials(args) {
			var err error
			if kubeconfig, err = c.issue(cmd.Context(), defaultTTL); err != nil {
				return err
			}
		}
		// The key stays in memory. kubectl's plugins inherit it.
		fd, err := unix.MemfdCreate("kubeconfig", 0)
		if err != nil {
			return err
		}
		_, err = unix.Write(fd, kubeconfig)
		if err := errors.Join(err, os.Setenv("KUBECONFIG", fmt.Sprintf("/proc/self/fd/%d", fd)), os.Setenv("KUBECACHEDIR", c.home.Path("cache"))); err != nil {
			return err
		}
		signal.Reset(os.Interrupt, syscall.SIGTERM)
		os.Args = append([]string{"kubectl"}, args...)
		kubectlutil.CheckErr(kubecli.RunNoErrOutput(kubectl.NewDefaultKubectlCommand())) // exits with kubectl's own status
		return nil
	}}
}

// needsCredentials is false for help, and when the caller brings a kubeconfig.
func needsCredentials(args []string) bool {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	return len(args) > 0 && args[0] != "help" && !slices.ContainsFunc(args, func(arg string) bool {
		flag, _, _ := strings.Cut(arg, "=")
		return flag == "-h" || flag == "--help" || arg == "--client" || flag == "--kubeconfig"
	})
}
