// Package controllers runs the controllers of upstream's kube-controller-manager.
//
// It assembles them from upstream's exported parts instead of calling its Run,
// which says nothing when it is ready, and which after an early failure keeps
// its informers' name and can never start again.
package controllers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"
	"k8s.io/controller-manager/pkg/clientbuilder"
	"k8s.io/controller-manager/pkg/healthz"
	"k8s.io/controller-manager/pkg/informerfactory"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app/config"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app/options"
	"k8s.io/kubernetes/cmd/kube-controller-manager/names"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/direct"
	"github.com/keelson-os/keelson/kubernetes/election"
	"github.com/keelson-os/keelson/kubernetes/secureport"
	"github.com/keelson-os/keelson/kubernetes/standins"
	"github.com/keelson-os/keelson/kubernetes/tokenkeys"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Service returns the service "controller-manager".
func Service(
	node kubelink.Config,
	local *direct.Server,
	keys *tokenkeys.Keys,
	attacher *Attacher,
	api *graph.Value[component.APIServer],
	cluster *graph.Value[kubelink.Cluster],
) graph.Service {
	// Making options registers things for the whole process, so it is done before any component runs.
	o, invalid := newOptions(arguments(node), node.ControlPlane.Args.ControllerManager)
	term := func(ctx context.Context) error {
		c, err := o.Config(ctx, app.KnownControllers(), app.ControllersDisabledByDefault(), app.ControllerAliases())
		if err != nil {
			return err
		}
		defer c.EventBroadcaster.Shutdown()
		return run(ctx, node, c.Complete(), local, keys, attacher)
	}
	port := secureport.Port{Number: layout.ControllerManagerPort, Service: kubelink.ControllerManager}
	elected := election.Component{User: kubecerts.ControllerManager, Invalid: invalid, Work: term, Port: port}
	return graph.Service{
		Name:    kubelink.ControllerManager,
		Reason:  reason.ControllerManagerFailed,
		Watches: graph.Keys(api, cluster),
		Run:     elected.Run(node, api, cluster),
	}
}

func newOptions(ours []string, operators map[string]string) (*options.KubeControllerManagerOptions, error) {
	o, err := options.NewKubeControllerManagerOptions()
	if err != nil {
		return nil, err
	}
	known, disabled, aliases := app.KnownControllers(), app.ControllersDisabledByDefault(), app.ControllerAliases()
	if err := component.Parse(o.Flags(known, disabled, aliases), ours, operators); err != nil {
		return nil, err
	}
	// Upstream's attach-detach controller would break the kubelet: see [Attacher]. The SELinux controller has the
	// same fault, and there is no SELinux here. These come first, because the first mention of a controller counts.
	off := []string{"-" + names.PersistentVolumeAttachDetachController, "-" + names.SELinuxWarningController}
	o.Generic.Controllers = append(off, o.Generic.Controllers...)
	// Without this check, a mistake would show only on the controller that wins the lease.
	return o, reason.KubernetesSettingsInvalid.Wrap(o.Validate(known, disabled, aliases))
}

func arguments(node kubelink.Config) []string {
	c := node.Credentials
	return []string{
		"--kubeconfig=" + component.Kubeconfig(node, kubecerts.ControllerManager),
		"--leader-elect=false",
		"--secure-port=0",
		"--use-service-account-credentials",
		"--root-ca-file=" + c.Anchors(),
		"--cluster-signing-cert-file=" + c.Signer(),
		"--cluster-signing-key-file=" + c.SigningKey(pki.Kubernetes),
		fmt.Sprintf("--node-monitor-grace-period=%ds", 50*node.Slowdown),
		fmt.Sprintf("--node-startup-grace-period=%ds", 60*node.Slowdown),
	}
}

// run runs all controllers for one term as the leader.
func run(
	ctx context.Context,
	node kubelink.Config,
	c *config.CompletedConfig,
	local *direct.Server,
	keys *tokenkeys.Keys,
	attacher *Attacher,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	root := clientbuilder.SimpleControllerClientBuilder{ClientConfig: c.Kubeconfig}
	shared, err := newContext(ctx, c, root, newAccounts(c, local))
	if err != nil {
		return err
	}
	all, err := buildControllers(ctx, node, shared, root, keys, attacher)
	if err != nil {
		return err
	}
	shared.InformerFactory.Start(ctx.Done())
	shared.ObjectOrMetadataInformerFactory.Start(ctx.Done())
	close(shared.InformersStarted)
	go func() {
		shared.InformerFactory.WaitForCacheSync(ctx.Done())
		if ctx.Err() == nil {
			graph.Ready(ctx)
		}
	}()
	stopped := app.RunControllers(ctx, shared, all, app.ControllerStartJitter, c.ControllerShutdownTimeout)
	if !stopped {
		return errors.New("some controllers did not stop")
	}
	return nil
}

// buildControllers has upstream build all controllers but three, which need constructors of our own.
func buildControllers(
	ctx context.Context,
	node kubelink.Config,
	shared app.ControllerContext,
	root clientbuilder.ControllerClientBuilder,
	keys *tokenkeys.Keys,
	attacher *Attacher,
) ([]app.Controller, error) {
	descriptors := app.NewControllerDescriptors()
	policies, err := oncePoliciesExist(descriptors[names.ValidatingAdmissionPolicyStatusController], shared)
	if err != nil {
		return nil, err
	}
	delete(descriptors, policies.Name())
	delete(descriptors, names.ServiceAccountTokenController)
	endpoints, err := takeEndpointControllers(ctx, node, shared, descriptors)
	if err != nil {
		return nil, err
	}
	all, err := app.BuildControllers(ctx, shared, descriptors, nil, healthz.NewMutableHealthzHandler())
	if err != nil {
		return nil, err
	}
	tokens, err := newTokenController(ctx, shared, root, keys)
	if err != nil {
		return nil, err
	}
	attach, err := attacher.controller(ctx, shared)
	if err != nil {
		return nil, err
	}
	return slices.Concat(all, endpoints, []app.Controller{tokens, attach, policies}), nil
}

// takeEndpointControllers takes the two controllers that write Services' endpoints out of descriptors, and builds them
// so that they also see the stand-ins for components' pods.
func takeEndpointControllers(
	ctx context.Context,
	node kubelink.Config,
	shared app.ControllerContext,
	descriptors map[string]*app.ControllerDescriptor,
) ([]app.Controller, error) {
	taken := map[string]*app.ControllerDescriptor{}
	for _, name := range []string{names.EndpointsController, names.EndpointSliceController} {
		taken[name] = descriptors[name]
		delete(descriptors, name)
	}
	shared.InformerFactory = standins.Among(shared.InformerFactory, node)
	return app.BuildControllers(ctx, shared, taken, nil, healthz.NewMutableHealthzHandler())
}

// newContext follows upstream's CreateControllerContext.
func newContext(
	ctx context.Context,
	c *config.CompletedConfig,
	root, own clientbuilder.ControllerClientBuilder,
) (app.ControllerContext, error) {
	client, err := root.Client("shared-informers")
	if err != nil {
		return app.ControllerContext{}, err
	}
	discovery, err := root.DiscoveryClient("controller-discovery")
	if err != nil {
		return app.ControllerContext{}, err
	}
	metadataClient, err := metadata.NewForConfig(rest.AddUserAgent(rest.CopyConfig(c.Kubeconfig), "metadata-informers"))
	if err != nil {
		return app.ControllerContext{}, err
	}
	resync := app.ResyncPeriod(c)
	typed := informers.NewSharedInformerFactoryWithOptions(client, resync(),
		informers.WithTransform(component.DropManagedFields))
	untyped := metadatainformer.NewSharedInformerFactoryWithOptions(metadataClient, resync(),
		metadatainformer.WithTransform(component.DropManagedFields))
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(discovery))
	go wait.Until(mapper.Reset, 30*time.Second, ctx.Done())
	shared := app.ControllerContext{
		ClientBuilder:                   own,
		InformerFactory:                 typed,
		ObjectOrMetadataInformerFactory: informerfactory.NewInformerFactory(typed, untyped),
		ComponentConfig:                 c.ComponentConfig,
		RESTMapper:                      mapper,
		InformersStarted:                make(chan struct{}),
		ResyncPeriod:                    resync,
		ControllerManagerMetrics:        controllermetrics.NewControllerManagerMetrics("kube-controller-manager"),
	}
	ignored := map[schema.GroupResource]struct{}{}
	for _, r := range c.ComponentConfig.GarbageCollectorController.GCIgnoredResources {
		ignored[schema.GroupResource{Group: r.Group, Resource: r.Resource}] = struct{}{}
	}
	shared.GraphBuilder = garbagecollector.NewDependencyGraphBuilder(
		ctx,
		metadataClient,
		mapper,
		ignored,
		shared.ObjectOrMetadataInformerFactory,
		shared.InformersStarted,
	)
	controllermetrics.Register()
	return shared, nil
}

// An ownController is a controller that we construct ourselves.
type ownController struct {
	name string
	run  func(context.Context)
}

func (l ownController) Name() string            { return l.name }
func (l ownController) Run(ctx context.Context) { l.run(ctx) }
