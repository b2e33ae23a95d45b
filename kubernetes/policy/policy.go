// Package policy enforces NetworkPolicies on this node's pods, as rules in nftables.
//
// The kernel does all of the enforcing, so it goes on while this process or the
// apiserver is away. sigs.k8s.io/kube-network-policies judges each connection in
// its own process instead, and removes its rules when that stops.
//
// The addresses of this node's pods are taken from containerd, since a pod's status has them only once it runs.
// The kubelet creates no container in a sandbox that the rules do not know: see [Enforcer.AwaitSandbox].
package policy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// An Enforcer loads the rules, and says what they cover. It lasts as long as the process.
type Enforcer struct {
	node   string
	client kubernetes.Interface
	// patience bounds each wait for the rules. The kubelet then shows why the pod has not started, and tries again.
	patience time.Duration
	// asked holds a token once somebody waits for a sandbox.
	asked chan struct{}

	mu sync.Mutex
	// inForce is what the kernel's rules were made from, or nil until this process has loaded any.
	inForce  *cluster
	reloaded chan struct{}
}

// New returns an enforcer whose service has yet to run.
func New(config kubelink.Config) (*Enforcer, error) {
	client, err := component.Client(config, kubecerts.Network)
	return newEnforcer(config.NodeName, client, 30*time.Second*time.Duration(config.Slowdown)), err
}

func newEnforcer(node string, client kubernetes.Interface, patience time.Duration) *Enforcer {
	return &Enforcer{
		node:     node,
		client:   client,
		patience: patience,
		asked:    make(chan struct{}, 1),
		reloaded: make(chan struct{}),
	}
}

// Service is the service "network-policy".
func (e *Enforcer) Service(api *graph.Value[component.APIServer], containerd *graph.Value[string]) graph.Service {
	return graph.Service{
		Name:    kubelink.Policy,
		Watches: graph.Keys(api, containerd),
		Run: func(ctx context.Context) error {
			if _, err := api.Wait(ctx); err != nil {
				return err
			}
			socket, err := containerd.Wait(ctx)
			if err != nil {
				return err
			}
			runtime, err := openRuntime(socket)
			if err != nil {
				return err
			}
			defer runtime.conn.Close()
			return e.enforce(ctx, runtime.sandboxes, loadRules)
		},
	}
}

func loadRules(ctx context.Context, rules []byte) error {
	nft := exec.CommandContext(ctx, "nft", "-f", "-")
	nft.Stdin = bytes.NewReader(rules)
	if out, err := nft.CombinedOutput(); err != nil {
		return fmt.Errorf("load the rules: nft: %w: %.500s", err, out)
	}
	return nil
}

// enforce keeps the rules up to date until ctx ends.
func (e *Enforcer) enforce(
	ctx context.Context, sandboxes func(context.Context) ([]sandbox, error), load func(context.Context, []byte) error,
) error {
	factory := component.Informers(e.client, "", "")
	policies := factory.Networking().V1().NetworkPolicies()
	changed, err := component.Changes(policies.Informer())
	if err != nil || !component.Sync(ctx, factory) {
		return err
	}
	var othersChanged <-chan struct{}
	for applied := []byte(nil); ctx.Err() == nil; {
		c, began := cluster{node: e.node}, time.Now()
		if c.policies, err = policies.Lister().List(labels.Everything()); err != nil {
			return err
		}
		if len(c.policies) > 0 {
			if err := c.readPods(ctx, factory, &othersChanged); err != nil {
				return err
			}
			if c.sandboxes, err = graph.Persist(ctx, func() ([]sandbox, error) { return sandboxes(ctx) }); err != nil {
				return err
			}
		}
		if rules := c.compile(); !bytes.Equal(rules, applied) {
			if err := load(ctx, rules); err != nil {
				return err
			}
			applied = rules
		}
		e.publish(&cluster{policies: c.policies, sandboxes: c.sandboxes})
		graph.Ready(ctx)
		graph.Rest(ctx, began)
		select {
		case <-changed:
		case <-othersChanged:
		case <-e.asked:
		case <-ctx.Done():
		}
	}
	return nil
}

// readPods begins to follow pods and namespaces at its first call, which a cluster without policies is spared.
func (c *cluster) readPods(
	ctx context.Context,
	factory informers.SharedInformerFactory,
	changed *<-chan struct{},
) (err error) {
	pods, namespaces := factory.Core().V1().Pods(), factory.Core().V1().Namespaces()
	if *changed == nil {
		if *changed, err = component.Changes(
			pods.Informer(),
			namespaces.Informer(),
		); err != nil ||
			!component.Sync(ctx, factory) {
			return errors.Join(err, ctx.Err())
		}
	}
	var failure error
	c.pods, err = pods.Lister().List(labels.Everything())
	c.namespaces, failure = namespaces.Lister().List(labels.Everything())
	return errors.Join(err, failure)
}
