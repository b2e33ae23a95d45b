package dns

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/kubernetes/component"
)

// followCluster rebuilds the directory after every change of its objects, and saves it, until ctx ends.
func (s *server) followCluster(ctx context.Context, client kubernetes.Interface, snapshot string) error {
	factory := component.Informers(client, "", "")
	services, endpoints := factory.Core().V1().Services(), factory.Discovery().V1().EndpointSlices()
	namespaces := factory.Core().V1().Namespaces()
	changes := &notify.Notifier{}
	err := component.NotifyOfChanges(changes, services.Informer(), endpoints.Informer(), namespaces.Informer())
	if err != nil {
		return err
	}
	factory.Start(ctx.Done())
	// It does not wait for the namespaces, which it may not list until a controller has been upgraded.
	go func() {
		cache.WaitForCacheSync(ctx.Done(), namespaces.Informer().HasSynced)
		changes.Notify()
	}()
	if !cache.WaitForCacheSync(ctx.Done(), services.Informer().HasSynced, endpoints.Informer().HasSynced) {
		return nil
	}
	rebuild := func(ctx context.Context) (reconcile.Next, error) {
		began := time.Now()
		d := newDirectory(s.own, component.All(services.Lister()), component.All(endpoints.Lister()))
		if namespaces.Informer().HasSynced() {
			d.setNamespaces(component.All(namespaces.Lister()))
		}
		s.directory.Store(d)
		if err := d.save(snapshot); err != nil {
			graph.Log(ctx).Warn(err.Error())
		}
		// However large the cluster, rebuilding takes at most a fifth of a core. Throttle would rest only a second.
		retry.Sleep(ctx, 4*time.Since(began))
		return reconcile.OnChange(), nil
	}
	return reconcile.Loop{Inputs: reconcile.On(changes), Step: rebuild}.Run(ctx)
}

// save writes a file that no other release will read, since it does not outlast a boot.
func (d *directory) save(path string) error {
	text, err := json.Marshal(d)
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(path, text, 0o644)
}

// loadDirectory returns what the last process saved, or nil if there is nothing that can be read.
func loadDirectory(path string) *directory {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
	d := &directory{}
	if json.Unmarshal(text, d) != nil {
		return nil
	}
	return d
}
