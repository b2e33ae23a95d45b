// Package apiserver runs upstream's kube-apiserver.
package apiserver

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/client-go/discovery"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/direct"
	"github.com/keelson-os/keelson/kubernetes/kms"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Service is the service "apiserver". It waits for etcd before it starts, since
// upstream ends the process when etcd is away at that moment.
func Service(
	config kubelink.Config,
	local *direct.Server,
	log *logs.Writer,
	etcd *graph.Value[string],
	cluster *graph.Value[kubelink.Cluster],
	out *graph.Value[component.APIServer],
) graph.Service {
	return graph.Service{
		Name:     kubelink.APIServer,
		Watches:  graph.Keys(etcd, cluster),
		Provides: graph.Keys(out),
		Run: func(ctx context.Context) error {
			endpoint, err := etcd.Wait(ctx)
			if err != nil {
				return err
			}
			args, err := configured(config, endpoint)
			if err == nil {
				err = kms.Serve(ctx, layout.KMSSocket, config.Credentials.SecretsKeys(), config.ControlPlane.KMS)
			}
			if err != nil {
				return err
			}
			server, err := build(
				ctx,
				append(arguments(config), args...),
				config.ControlPlane.Args.APIServer,
				local,
				log,
			)
			if err != nil {
				return err
			}
			members := &gate{next: server.GenericAPIServer.Handler.FullHandlerChain}
			if config.ControlPlane.OpenHealthChecks {
				members.next = openHealth(members.next, server.GenericAPIServer.LoopbackClientConfig.BearerToken)
			}
			server.GenericAPIServer.Handler.FullHandlerChain = members
			go members.Follow(ctx, cluster)
			prepared, err := server.PrepareRun()
			if err != nil {
				return err
			}
			self, err := discovery.NewDiscoveryClientForConfig(server.GenericAPIServer.LoopbackClientConfig)
			if err != nil {
				return err
			}
			local.Open(server.GenericAPIServer.Handler)
			go func() {
				if awaitReady(ctx, self) {
					out.Provide(ctx, component.APIServer{})
				}
			}()
			return prepared.Run(ctx)
		},
	}
}

func awaitReady(ctx context.Context, self discovery.DiscoveryInterface) bool {
	for graph.Sleep(ctx, 500*time.Millisecond) {
		if self.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() == nil {
			return true
		}
	}
	return false
}

func arguments(config kubelink.Config) []string {
	c := config.Credentials
	return []string{
		fmt.Sprintf("--secure-port=%d", layout.APIServerPort),
		"--advertise-address=" + config.NodeAddresses[0].String(),
		// Upstream takes up to 25 seconds to notice a dead apiserver. Package lead does it instead.
		"--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=" + strings.Join(ranges.Strings(config.ServiceRanges), ","),
		"--tls-cert-file=" + c.Certificate(kubecerts.APIServerServing),
		"--tls-private-key-file=" + c.Certificate(kubecerts.APIServerServing),
		// Without this, a stop waits a minute for watches to end.
		"--shutdown-send-retry-after",

		fmt.Sprintf("--etcd-healthcheck-timeout=%ds", 2*config.Slowdown),
		fmt.Sprintf("--etcd-readycheck-timeout=%ds", 2*config.Slowdown),

		"--anonymous-auth=false",
		"--client-ca-file=" + c.Bundle(pki.Kubernetes),
		"--authorization-mode=Node,RBAC",
		"--allow-privileged",

		"--service-account-key-file=" + c.Bundle(pki.ServiceAccount),
		"--service-account-signing-key-file=" + c.SigningKey(pki.ServiceAccount),

		"--kubelet-certificate-authority=" + c.Bundle(pki.Kubernetes),
		"--kubelet-client-certificate=" + c.Certificate(kubecerts.APIServerToKubelet),
		"--kubelet-client-key=" + c.Certificate(kubecerts.APIServerToKubelet),
		"--kubelet-preferred-address-types=InternalIP",

		"--requestheader-client-ca-file=" + c.Bundle(pki.FrontProxy),
		"--requestheader-allowed-names=" + kubecerts.FrontProxyUser,
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-uid-headers=X-Remote-Uid",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--proxy-client-cert-file=" + c.Certificate(kubecerts.APIServerFrontProxy),
		"--proxy-client-key-file=" + c.Certificate(kubecerts.APIServerFrontProxy),
	}
}
