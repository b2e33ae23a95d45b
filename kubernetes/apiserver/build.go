package apiserver

import (
	"context"
	"errors"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/flagz"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	aggregator "k8s.io/kube-aggregator/pkg/apiserver"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	controlplane "k8s.io/kubernetes/pkg/controlplane/apiserver"
	rbacrest "k8s.io/kubernetes/pkg/registry/rbac/rest"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/direct"
)

// A built apiserver has not been started yet.
type built struct {
	*aggregator.APIAggregator
	openAPI *lateOpenAPI
}

// build makes upstream's apiserver, with the changes that the package comment lists.
func (s service) build(ctx context.Context, args []string) (*built, error) {
	completed, err := s.completeOptions(ctx, args)
	if err != nil {
		return nil, err
	}
	etcd, err := dialEtcd(ctx, completed.Etcd.StorageConfig)
	if err != nil {
		return nil, err
	}
	config, err := app.NewConfig(completed)
	if err != nil {
		return nil, err
	}
	builtIn := config.KubeAPIs.ControlPlane.Generic
	if err := rerouteLoopback(&config.KubeAPIs.ControlPlane, s.local); err != nil {
		return nil, err
	}
	etcd.adopt(&builtIn.RESTOptionsGetter)
	etcd.adopt(&config.ApiExtensions.GenericConfig.RESTOptionsGetter)
	etcd.adopt(&config.ApiExtensions.ExtraConfig.CRDRESTOptionsGetter)
	etcd.adopt(&config.Aggregator.GenericConfig.RESTOptionsGetter)
	recordAudit(s.log, builtIn, &config.ApiExtensions.GenericConfig.Config, &config.Aggregator.GenericConfig.Config)
	builtIn.DisabledPostStartHooks.Insert(rbacrest.PostStartHookName)
	builtIn.AddPostStartHookOrDie("keelson/bootstrap-roles", reconcileRoles)
	openAPI := deferOpenAPI(config)
	metrics, err := addResourceMetrics(config, s.config.Slowdown)
	if err != nil {
		return nil, err
	}

	final, err := config.Complete()
	if err != nil {
		return nil, err
	}
	chain, err := app.CreateServerChain(final)
	if err != nil {
		return nil, err
	}
	builtInServer, ok := chain.GenericAPIServer.NextDelegate().(*server.GenericAPIServer)
	if !ok {
		return nil, errors.New("upstream's aggregator no longer delegates to the built-in APIs")
	}
	if err := startResourceMetrics(metrics, chain); err != nil {
		return nil, err
	}
	return &built{chain, openAPI}, openAPI.install(builtInServer.Handler, metrics)
}

func (s service) completeOptions(ctx context.Context, args []string) (options.CompletedOptions, error) {
	o := options.NewServerRunOptions()
	flags := o.Flags()
	o.Flagz = flagz.NamedFlagSetsReader{FlagSets: flags}
	extra := s.config.ControlPlane.Args.APIServer
	if err := component.Parse(flags, givingWay(args, extra), extra); err != nil {
		return options.CompletedOptions{}, err
	}
	completed, err := o.Complete(ctx)
	if err != nil {
		return options.CompletedOptions{}, err
	}
	if err := useTokenKeys(completed, s.tokens); err != nil {
		return options.CompletedOptions{}, err
	}
	return completed, reason.KubernetesSettingsInvalid.Wrap(errors.Join(completed.Validate()...))
}

// rerouteLoopback sends the apiserver's requests to itself through package direct.
func rerouteLoopback(config *controlplane.Config, local *direct.Server) error {
	loopback := config.Generic.LoopbackClientConfig
	loopback.Wrap(local.Replace)
	transport, err := rest.TransportFor(loopback)
	if err != nil {
		return err
	}
	// The client of its informers exists already. It is handed only to whoever
	// adds an informer, so we add one that watches next to nothing.
	var shared *http.Client
	onlyDefault := func(o *metav1.ListOptions) { o.FieldSelector = "metadata.name=default" }
	newInformer := func(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		if c, ok := client.CoreV1().RESTClient().(*rest.RESTClient); ok {
			shared = c.Client
		}
		return coreinformers.NewFilteredNamespaceInformer(client, resync, nil, onlyDefault)
	}
	config.VersionedInformers.InformerFor(&metav1.Status{}, newInformer)
	if shared == nil {
		return errors.New("cannot reach the client of upstream's informers")
	}
	shared.Transport = transport
	return nil
}
