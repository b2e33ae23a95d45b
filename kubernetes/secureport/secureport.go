// Package secureport serves the HTTPS port of the scheduler or the controller-manager, from upstream's parts.
//
// Upstream would serve it only during a term as the leader, since Keelson holds the election around the component. It
// would also serve every metric of the process, and end the component if the port were taken.
package secureport

import (
	"context"
	"log/slog"
	"net"
	"net/http"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/component-base/metrics/prometheus/slis"
	genericapp "k8s.io/controller-manager/app"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/sideport"
	"github.com/keelson-os/keelson/kubernetes/certcheck"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// A Port is one component's.
type Port struct {
	Number int
	// Service names the component whose metrics are served.
	Service string
	// Paths are those that the component has beside its health checks and /metrics.
	Paths map[string]http.Handler
}

// Access is what decides who is served.
type Access struct {
	Node kubelink.Config
	// User is the identity with which the apiserver is asked about callers.
	User    kubecerts.Component
	Checker *certcheck.Checker
}

// Serve serves the port, whenever that is free, until ctx ends. election is the check of /healthz and /readyz.
func (p Port) Serve(ctx context.Context, access Access, election healthz.HealthChecker, log *slog.Logger) {
	mux := http.NewServeMux()
	healthz.InstallHandler(mux, election)
	healthz.InstallLivezHandler(mux)
	healthz.InstallReadyzHandler(mux, election)
	slis.SLIMetrics{}.Install(mux)
	mux.Handle("/metrics", promhttp.HandlerFor(component.Metrics(p.Service), promhttp.HandlerOpts{}))
	for path, handler := range p.Paths {
		mux.Handle(path, handler)
	}
	sideport.Keep(ctx, p.Number, log, func(address string) error {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err != nil {
			return err
		}
		defer listener.Close()
		return access.serve(ctx, listener, mux)
	})
}

func (a Access) serve(ctx context.Context, listener net.Listener, paths http.Handler) error {
	// Unlike upstream's self-signed certificate, the kubelet's can be verified. It names the node and its addresses.
	certificate := a.Node.Credentials.Certificate(kubecerts.KubeletServing)
	tls := options.NewSecureServingOptions()
	tls.Listener = listener
	tls.ServerCert.CertKey = options.CertKey{CertFile: certificate, KeyFile: certificate}
	var serving *server.SecureServingInfo
	if err := tls.ApplyTo(&serving); err != nil {
		return err
	}
	authentication, err := a.authentication(serving)
	if err != nil {
		return err
	}
	authorization, err := a.authorization()
	if err != nil {
		return err
	}
	_, closed, err := serving.Serve(genericapp.BuildHandlerChain(paths, authorization, authentication), 0, ctx.Done())
	if err != nil {
		return err
	}
	<-closed
	return nil
}

// authentication takes the cluster's client certificates, but for revoked ones, and asks the apiserver about tokens.
func (a Access) authentication(serving *server.SecureServingInfo) (*server.AuthenticationInfo, error) {
	o := options.NewDelegatingAuthenticationOptions()
	o.RemoteKubeConfigFile = component.Kubeconfig(a.Node, a.User)
	o.ClientCert.ClientCA = a.Node.Credentials.Bundle(pki.Kubernetes)
	o.SkipInClusterLookup = true // That would watch for the front proxy's CA, and no front proxy calls here.
	info := &server.AuthenticationInfo{}
	if err := o.ApplyTo(info, serving, nil); err != nil {
		return nil, err
	}
	delegated := info.Authenticator
	info.Authenticator = authenticator.RequestFunc(func(r *http.Request) (*authenticator.Response, bool, error) {
		if _, err := a.Checker.Check(r); err != nil {
			return nil, false, err
		}
		return delegated.AuthenticateRequest(r)
	})
	return info, nil
}

// authorization lets anybody ask for the health checks, and asks the apiserver about all other requests.
func (a Access) authorization() (*server.AuthorizationInfo, error) {
	o := options.NewDelegatingAuthorizationOptions()
	o.RemoteKubeConfigFile = component.Kubeconfig(a.Node, a.User)
	info := &server.AuthorizationInfo{}
	return info, o.ApplyTo(info)
}
