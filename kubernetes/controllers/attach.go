package controllers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app"
	"k8s.io/kubernetes/cmd/kube-controller-manager/names"
	"k8s.io/kubernetes/pkg/controller/volume/attachdetach"
	attachconfig "k8s.io/kubernetes/pkg/controller/volume/attachdetach/config"
	"k8s.io/kubernetes/pkg/volume"
	"k8s.io/kubernetes/pkg/volume/csi"
	"k8s.io/kubernetes/pkg/volume/fc"
	"k8s.io/kubernetes/pkg/volume/iscsi"

	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// An Attacher makes attach-detach controllers that leave the kubelet alone.
//
// Initialising a CSI plugin overwrites package globals that the kubelet's
// plugin depends on, and the Node then never becomes Ready. So the controller's
// plugin is initialised once, before the kubelet's, and every term reuses it.
type Attacher struct {
	client kubernetes.Interface
	plugin initialised
	// lookups feed the plugin, so they run until the process ends.
	lookups []cache.SharedIndexInformer
	// start starts the lookups at its first call.
	start func()
}

type csiPlugin interface {
	volume.AttachableVolumePlugin
	volume.BlockVolumePlugin
}

// initialised is a plugin that ignores further calls of Init.
type initialised struct{ csiPlugin }

func (initialised) Init(volume.VolumeHost) error { return nil }

// NewAttacher initialises the plugin. It does not call the apiserver. ctx must
// last as long as the process.
func NewAttacher(ctx context.Context, node kubelink.Config) (*Attacher, error) {
	client, err := component.Client(node, kubecerts.AttachDetach)
	if err != nil {
		return nil, err
	}
	reader, err := component.Client(node, kubecerts.ControllerManager)
	if err != nil {
		return nil, err
	}
	plugin, ok := csi.ProbeVolumePlugins()[0].(csiPlugin)
	if !ok {
		return nil, errors.New("upstream's CSI plugin no longer attaches volumes")
	}
	// This controller never runs. It is only the plugin's host.
	factory := component.Informers(reader, "", "")
	var noSettings attachconfig.AttachDetachControllerConfiguration
	if _, err := newAttachDetach(ctx, client, factory, noSettings, plugin); err != nil {
		return nil, err
	}
	storage := factory.Storage().V1()
	a := &Attacher{client: client, plugin: initialised{plugin}}
	a.lookups = []cache.SharedIndexInformer{
		storage.CSIDrivers().Informer(),
		storage.VolumeAttachments().Informer(),
		storage.CSINodes().Informer(),
	}
	a.start = sync.OnceFunc(func() {
		for _, informer := range a.lookups {
			go informer.RunWithContext(ctx)
		}
	})
	return a, nil
}

// controller returns the controller for one term.
func (a *Attacher) controller(ctx context.Context, shared app.ControllerContext) (app.Controller, error) {
	plugins := slices.Concat(fc.ProbeVolumePlugins(), iscsi.ProbeVolumePlugins(), []volume.VolumePlugin{a.plugin})
	settings := shared.ComponentConfig.AttachDetachController
	controller, err := newAttachDetach(ctx, a.client, shared.InformerFactory, settings, plugins...)
	if err != nil {
		return nil, err
	}
	return ownController{names.PersistentVolumeAttachDetachController, func(ctx context.Context) {
		a.start()
		for _, informer := range a.lookups {
			cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
		}
		controller.Run(ctx)
	}}, nil
}

func newAttachDetach(
	ctx context.Context,
	client kubernetes.Interface,
	factory informers.SharedInformerFactory,
	settings attachconfig.AttachDetachControllerConfiguration,
	plugins ...volume.VolumePlugin,
) (attachdetach.AttachDetachController, error) {
	core, storage := factory.Core().V1(), factory.Storage().V1()
	controller, err := attachdetach.NewAttachDetachController(
		ctx,
		client,
		core.Pods(),
		core.Nodes(),
		core.PersistentVolumeClaims(),
		core.PersistentVolumes(),
		storage.CSINodes(),
		storage.CSIDrivers(),
		storage.VolumeAttachments(),
		plugins,
		nil,
		settings.DisableAttachDetachReconcilerSync,
		settings.ReconcilerSyncLoopPeriod.Duration,
		settings.DisableForceDetachOnTimeout,
		attachdetach.DefaultTimerConfig,
	)
	if err != nil {
		return nil, fmt.Errorf("make the attach-detach controller: %w", err)
	}
	return controller, nil
}
