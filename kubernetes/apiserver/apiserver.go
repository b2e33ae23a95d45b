// Package apiserver runs upstream's kube-apiserver.
//
// It makes the start cheaper in four ways, none of which changes what a client sees: all resources share one connection
// to etcd (storage.go), a new cluster's default objects are written straight to the store (defaults.go), only the
// default roles that differ are reconciled (roles.go), and OpenAPI documents are built after the boot
// (openapi.go).
//
// It also serves the resource metrics API (metrics.go).
package apiserver

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/client-go/discovery"
	aggregator "k8s.io/kube-aggregator/pkg/apiserver"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/direct"
	"github.com/keelson-os/keelson/kubernetes/kms"
	"github.com/keelson-os/keelson/kubernetes/tokenkeys"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Service returns the service "apiserver". It waits for etcd before it starts, because upstream ends the process if
// etcd is away at that moment. Work that can wait begins when nodeReady is closed.
func Service(
	config kubelink.Config,
	local *direct.Server,
	tokens *tokenkeys.Keys,
	log *logs.Writer,
	etcd *graph.Value[string],
	cluster *graph.Value[kubelink.Cluster],
	nodeReady <-chan struct{},
	out *graph.Value[component.APIServer],
) graph.Service {
	s := service{
		config:    config,
		local:     local,
		tokens:    tokens,
		log:       log,
		etcd:      etcd,
		cluster:   cluster,
		nodeReady: nodeReady,
		out:       out,
	}
	return graph.Service{
		Name:     kubelink.APIServer,
		Reason:   reason.APIServerFailed,
		Watches:  graph.Keys(etcd, cluster),
		Provides: graph.Keys(out),
		Run:      s.run,
	}
}

type service struct {
	config    kubelink.Config
	local     *direct.Server
	tokens    *tokenkeys.Keys
	log       *logs.Writer
	etcd      *graph.Value[string]
	cluster   *graph.Value[kubelink.Cluster]
	nodeReady <-chan struct{}
	out       *graph.Value[component.APIServer]
}

func (s service) run(ctx context.Context) error {
	endpoint, err := s.etcd.Wait(ctx)
	if err != nil {
		return err
	}
	fromFields, err := configured(s.config, endpoint, component.File)
	if err != nil {
		return err
	}
	controlPlane := s.config.ControlPlane
	if err := kms.Serve(ctx, layout.KMSSocket, s.config.Credentials.SecretsKeys(), controlPlane.KMS); err != nil {
		return err
	}
	server, err := s.build(ctx, append(arguments(s.config), fromFields...))
	if err != nil {
		return err
	}
	s.addFilters(ctx, server.APIAggregator)
	prepared, err := server.PrepareRun()
	if err != nil {
		return err
	}
	self, err := discovery.NewDiscoveryClientForConfig(server.GenericAPIServer.LoopbackClientConfig)
	if err != nil {
		return err
	}
	s.local.Open(server.GenericAPIServer.Handler)
	go s.provideWhenReady(ctx, self)
	go server.openAPI.buildAfter(ctx, s.nodeReady, server.GenericAPIServer.UnprotectedHandler())
	return prepared.Run(ctx)
}

// addFilters puts our handlers in front of upstream's whole chain.
func (s service) addFilters(ctx context.Context, server *aggregator.APIAggregator) {
	generic := server.GenericAPIServer
	chain := generic.Handler.FullHandlerChain
	if s.config.ControlPlane.OpenHealthChecks {
		chain = openHealth(chain, generic.LoopbackClientConfig.BearerToken)
	}
	filter := &revocationFilter{next: chain}
	generic.Handler.FullHandlerChain = filter
	go filter.Follow(ctx, s.cluster)
}

func (s service) provideWhenReady(ctx context.Context, self discovery.DiscoveryInterface) {
	for retry.Sleep(ctx, 500*time.Millisecond) {
		if self.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() == nil {
			s.out.Provide(ctx, component.APIServer{})
			return
		}
	}
}

// arguments returns the flags that no field of the configuration sets.
func arguments(config kubelink.Config) []string {
	c := config.Credentials
	return []string{
		fmt.Sprintf("--secure-port=%d", layout.APIServerPort),
		"--advertise-address=" + config.NodeAddresses[0].String(),
		// Upstream takes up to 25 seconds to notice a dead apiserver. Package active writes the endpoints instead.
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

		// Upstream insists on a file here. See [useTokenKeys].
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
