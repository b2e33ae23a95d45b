package controllers

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/controller-manager/pkg/clientbuilder"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app/config"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/direct"
)

// accounts gives each controller its own service account, as upstream does, but
// makes the account at the controller's first request. Upstream makes all forty
// in turn before any controller starts, and most have nothing to do for days.
type accounts struct {
	anonymous *rest.Config
	upstream  clientbuilder.ControllerClientBuilder
}

func newAccounts(c *config.CompletedConfig, local *direct.Server) accounts {
	// It needs no TLS, which would cost each client the loading of the CAs.
	anonymous := rest.AnonymousClientConfig(c.Kubeconfig)
	anonymous.TLSClientConfig = rest.TLSClientConfig{}
	rerouted := rest.CopyConfig(anonymous)
	rerouted.Wrap(local.Replace)
	return accounts{
		anonymous: anonymous,
		upstream:  clientbuilder.NewDynamicClientBuilder(rerouted, c.Client.CoreV1(), metav1.NamespaceSystem),
	}
}

func (a accounts) ConfigOrDie(name string) *rest.Config {
	c := rest.AddUserAgent(rest.CopyConfig(a.anonymous), "system:serviceaccount:"+metav1.NamespaceSystem+":"+name)
	c.Transport = &account{name: name, from: a.upstream}
	return c
}

func (a accounts) ClientOrDie(name string) kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(a.ConfigOrDie(name))
}

func (a accounts) DiscoveryClientOrDie(name string) discovery.DiscoveryInterface {
	c := a.ConfigOrDie(name)
	c.Burst = 200 // discovery asks about every group at once
	return discovery.NewDiscoveryClientForConfigOrDie(c)
}

func (a accounts) Config(name string) (*rest.Config, error)         { return a.ConfigOrDie(name), nil }
func (a accounts) Client(name string) (kubernetes.Interface, error) { return a.ClientOrDie(name), nil }
func (a accounts) DiscoveryClient(name string) (discovery.DiscoveryInterface, error) {
	return a.DiscoveryClientOrDie(name), nil
}

// An account is one controller's transport. It makes the service account at its first request.
type account struct {
	name string
	from clientbuilder.ControllerClientBuilder

	mu        sync.Mutex
	transport http.RoundTripper // nil until the account exists
}

func (a *account) RoundTrip(request *http.Request) (*http.Response, error) {
	transport, err := a.ensure()
	if err != nil {
		return nil, err
	}
	return transport.RoundTrip(request)
}

func (a *account) ensure() (http.RoundTripper, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.transport != nil {
		return a.transport, nil
	}
	c, err := a.from.Config(a.name)
	if err != nil {
		return nil, err
	}
	a.transport, err = rest.TransportFor(c)
	return a.transport, err
}

// oncePoliciesExist puts off building the controller that checks the types of validating admission policies until there
// is such a policy, because it holds the schema of every built-in type. Call it before the informers start.
func oncePoliciesExist(descriptor *app.ControllerDescriptor, shared app.ControllerContext) (app.Controller, error) {
	policies := shared.InformerFactory.Admissionregistration().V1().ValidatingAdmissionPolicies().Informer()
	changes, err := component.Changes(policies)
	if err != nil {
		return nil, err
	}
	exist := changes.Changed()
	return ownController{descriptor.Name(), func(ctx context.Context) {
		select {
		case <-exist:
		case <-ctx.Done():
			return
		}
		controller, err := descriptor.BuildController(ctx, shared)
		if err != nil {
			graph.Trouble(ctx, fmt.Errorf("cannot make %s: %w", descriptor.Name(), err))
			return
		}
		controller.Run(ctx)
	}}, nil
}
