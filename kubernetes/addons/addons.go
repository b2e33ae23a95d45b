// Package addons keeps the configuration's manifests applied, from the lead controller.
//
// What has been applied is listed, before it is, in the ConfigMap kube-system/keelson-addons, as a
// "keelson-addons" document. So an object that is dropped is deleted, whichever controller leads by then.
package addons

import (
	"context"
	"slices"
	"time"

	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"

	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/link"
	"github.com/keelson-os/keelson/services/credentials"
	"github.com/keelson-os/keelson/services/graph"
)

// reapplyEvery is how soon an object is restored that somebody has changed or deleted.
const reapplyEvery = 30 * time.Second

// Service is the service "addons". It works even if an add-on does not: those are told to report.
func Service(node link.Config, api *graph.Value[component.APIServer], cluster *graph.Value[link.Cluster], declared *graph.Value[link.Declared], report func([]link.Addon)) graph.Service {
	return graph.Service{Name: link.Addons, Watches: graph.Keys(api, cluster, declared), Run: func(ctx context.Context) error {
		client, err := component.Client(node, credentials.Addons)
		if err != nil {
			return err
		}
		settings, err := component.Settings(node, credentials.Addons)
		if err != nil {
			return err
		}
		k := keeper{inventory: client.CoreV1().ConfigMaps("kube-system"), mapper: restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(client.Discovery()))}
		if k.objects, err = dynamic.NewForConfig(settings); err != nil {
			return err
		}
		if _, err := api.Wait(ctx); err != nil {
			return err
		}
		graph.Ready(ctx)
		// due is the revision to keep applied, or 0.
		due := func() link.Declared {
			d, _ := declared.Peek(ctx)
			if c, _ := cluster.Peek(ctx); !c.Lead {
				return link.Declared{}
			}
			return d
		}
		for retry := time.Second; ctx.Err() == nil; {
			d, states := due(), []link.Addon(nil)
			if d.Revision != 0 {
				attempt, cancel := context.WithTimeout(ctx, 2*time.Minute*time.Duration(node.Slowdown))
				states = k.keep(attempt, d.Addons)
				cancel()
			}
			report(states)
			pause := reapplyEvery
			if len(states) == 0 {
				pause = time.Hour
			} else if slices.ContainsFunc(states, func(a link.Addon) bool { return a.State != applied }) {
				pause, retry = retry, min(2*retry, reapplyEvery/2)
			}
			waiting, cancel := context.WithTimeout(ctx, pause)
			for range graph.Changes(waiting, cluster, declared) {
				if due().Revision != d.Revision {
					retry = time.Second
					break
				}
			}
			cancel()
		}
		return nil
	}}
}
