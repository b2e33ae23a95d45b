// Package policy enforces NetworkPolicies on this node's pods, as rules in nftables.
//
// The kernel does all of the enforcing, so it goes on while this process or the
// apiserver is away. sigs.k8s.io/kube-network-policies judges each connection in
// its own process instead, and removes its rules when that stops.
package policy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"

	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/link"
	"github.com/keelson-os/keelson/services/credentials"
	"github.com/keelson-os/keelson/services/graph"
)

// Service is the service "network-policy".
func Service(config link.Config, api *graph.Value[component.APIServer]) graph.Service {
	return graph.Service{Name: link.Policy, Watches: graph.Keys(api), Run: func(ctx context.Context) error {
		client, err := component.Client(config, credentials.Network)
		if err != nil {
			return err
		}
		factory := component.Informers(client, "", "")
		policies := factory.Networking().V1().NetworkPolicies()
		changed, err := component.Changes(policies.Informer())
		if err != nil {
			return err
		}
		if _, err := api.Wait(ctx); err != nil || !component.Sync(ctx, factory) {
			return err
		}
		var othersChanged <-chan struct{}
		for applied := []byte(nil); ctx.Err() == nil; {
			c, began := cluster{node: config.NodeName, local: config.PodRanges}, time.Now()
			if c.policies, err = policies.Lister().List(labels.Everything()); err == nil && len(c.policies) > 0 {
				err = c.readPods(ctx, factory, &othersChanged)
			}
			if err != nil {
				return err
			}
			if text := c.compile(); !bytes.Equal(text, applied) {
				nft := exec.CommandContext(ctx, "nft", "-f", "-")
				nft.Stdin, applied = bytes.NewReader(text), text
				if out, err := nft.CombinedOutput(); err != nil && ctx.Err() == nil {
					return fmt.Errorf("load the rules: nft: %w: %.500s", err, out)
				}
			}
			graph.Ready(ctx)
			graph.Rest(ctx, began)
			select {
			case <-changed:
			case <-othersChanged:
			case <-ctx.Done():
			}
		}
		return nil
	}}
}

// readPods begins to follow pods and namespaces at its first call, which a cluster without policies is spared.
func (c *cluster) readPods(ctx context.Context, factory informers.SharedInformerFactory, changed *<-chan struct{}) (err error) {
	pods, namespaces := factory.Core().V1().Pods(), factory.Core().V1().Namespaces()
	if *changed == nil {
		if *changed, err = component.Changes(pods.Informer(), namespaces.Informer()); err != nil || !component.Sync(ctx, factory) {
			return errors.Join(err, ctx.Err())
		}
	}
	var failure error
	c.pods, err = pods.Lister().List(labels.Everything())
	c.namespaces, failure = namespaces.Lister().List(labels.Everything())
	return errors.Join(err, failure)
}
