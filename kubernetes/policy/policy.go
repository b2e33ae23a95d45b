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
	"fmt"
	"os/exec"
	"sync/atomic"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// An Enforcer loads the rules, and says what they cover. It lasts as long as the process.
type Enforcer struct {
	node   string
	client kubernetes.Interface
	// timeout bounds each wait for the rules. The kubelet then shows why the pod has not started, and tries again.
	timeout time.Duration
	// asked announces that somebody waits for a sandbox which the rules do not know.
	asked notify.Notifier
	// inForce is what the kernel's rules were made from, or nil until this process has loaded any.
	inForce  atomic.Pointer[cluster]
	reloaded notify.Notifier
}

// New returns an enforcer whose service has yet to run.
func New(config kubelink.Config) (*Enforcer, error) {
	client, err := component.Client(config, kubecerts.Network)
	return newEnforcer(config.NodeName, client, 30*time.Second*time.Duration(config.Slowdown)), err
}

func newEnforcer(node string, client kubernetes.Interface, timeout time.Duration) *Enforcer {
	return &Enforcer{node: node, client: client, timeout: timeout}
}

// Service returns the service "network-policy".
func (e *Enforcer) Service(api *graph.Value[component.APIServer], containerd *graph.Value[string]) graph.Service {
	return graph.Service{
		Name:    kubelink.Policy,
		Reason:  reason.NetworkPolicyFailed,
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
	r := &reconciler{
		enforcer:  e,
		factory:   component.Informers(e.client, "", ""),
		sandboxes: sandboxes,
		load:      load,
	}
	policies := r.factory.Networking().V1().NetworkPolicies().Informer()
	if err := component.NotifyOfChanges(&r.changes, policies); err != nil {
		return err
	}
	if !component.Sync(ctx, r.factory) {
		return nil
	}
	return reconcile.Loop{Inputs: reconcile.On(&r.changes, &e.asked), Step: r.step, Throttle: true}.Run(ctx)
}

// A reconciler is the state of one run of the service.
type reconciler struct {
	enforcer  *Enforcer
	factory   informers.SharedInformerFactory
	sandboxes func(context.Context) ([]sandbox, error)
	load      func(context.Context, []byte) error

	changes     notify.Notifier
	followsPods bool
	// loaded are the rules that this run last gave the kernel.
	loaded []byte
}

func (r *reconciler) step(ctx context.Context) (reconcile.Next, error) {
	c, err := r.read(ctx)
	if err != nil {
		return reconcile.OnChange(), err
	}
	rules := c.compile()
	if !bytes.Equal(rules, r.loaded) {
		if err := r.load(ctx, rules); err != nil {
			return reconcile.OnChange(), err
		}
		r.loaded = rules
	}
	r.enforcer.publish(&cluster{policies: c.policies, sandboxes: c.sandboxes})
	graph.Ready(ctx)
	return reconcile.OnChange(), nil
}

// read returns what the rules depend on. Without policies, that is nothing else.
func (r *reconciler) read(ctx context.Context) (cluster, error) {
	c := cluster{
		node:     r.enforcer.node,
		policies: component.All(r.factory.Networking().V1().NetworkPolicies().Lister()),
	}
	if len(c.policies) == 0 {
		return c, nil
	}
	if err := r.followPods(ctx); err != nil {
		return cluster{}, err
	}
	c.pods = component.All(r.factory.Core().V1().Pods().Lister())
	c.namespaces = component.All(r.factory.Core().V1().Namespaces().Lister())
	var err error
	c.sandboxes, err = graph.Persist(ctx, func() ([]sandbox, error) { return r.sandboxes(ctx) })
	return c, err
}

// followPods starts the informers of pods and namespaces at its first call. A cluster without policies is spared them.
func (r *reconciler) followPods(ctx context.Context) error {
	if r.followsPods {
		return nil
	}
	core := r.factory.Core().V1()
	if err := component.NotifyOfChanges(&r.changes, core.Pods().Informer(), core.Namespaces().Informer()); err != nil {
		return err
	}
	if !component.Sync(ctx, r.factory) {
		return ctx.Err()
	}
	r.followsPods = true
	return nil
}
