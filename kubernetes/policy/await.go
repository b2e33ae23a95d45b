package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

var errNotInForce = errors.New(`its NetworkPolicies are not in force yet; see the service "network-policy"`)

// publish records what the kernel's rules were made from, and wakes all who wait for them.
func (e *Enforcer) publish(c *cluster) {
	e.inForce.Store(c)
	e.reloaded.Notify()
}

// await returns once covers holds for the rules that are in force.
func (e *Enforcer) await(ctx context.Context, covers func(context.Context, *cluster) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	for {
		reloaded := e.reloaded.Changed()
		if inForce := e.inForce.Load(); inForce != nil {
			if covered, err := covers(ctx, inForce); covered || err != nil {
				return err
			}
		}
		select {
		case <-reloaded:
		case <-ctx.Done():
			return errNotInForce
		}
	}
}

// AwaitNamespace returns once all policies that the apiserver has in a namespace now are in force. The kubelet may
// hear of a pod long before this package hears of the policy that was made with it, as after an apiserver's death.
func (e *Enforcer) AwaitNamespace(ctx context.Context, namespace string) error {
	return e.await(ctx, func(ctx context.Context, inForce *cluster) (bool, error) {
		stored, err := e.client.NetworkingV1().NetworkPolicies(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return false, fmt.Errorf("read its NetworkPolicies: %w", err)
		}
		return inForce.hasExactly(namespace, stored.Items), nil
	})
}

// hasExactly reports whether the policies of a namespace are these, in these versions.
func (c *cluster) hasExactly(namespace string, policies []networkingv1.NetworkPolicy) bool {
	generations := map[types.UID]int64{}
	for _, p := range c.policies {
		if p.Namespace == namespace {
			generations[p.UID] = p.Generation
		}
	}
	differs := func(p networkingv1.NetworkPolicy) bool {
		generation, ok := generations[p.UID]
		return !ok || generation != p.Generation
	}
	return len(policies) == len(generations) && !slices.ContainsFunc(policies, differs)
}

// AwaitSandbox returns once the rules apply to the addresses of a sandbox. It needs no apiserver.
func (e *Enforcer) AwaitSandbox(ctx context.Context, id string) error {
	return e.await(ctx, func(_ context.Context, inForce *cluster) (bool, error) {
		known := slices.ContainsFunc(inForce.sandboxes, func(s sandbox) bool { return s.id == id })
		if known || len(inForce.policies) == 0 {
			return true, nil
		}
		e.asked.Notify()
		return false, nil
	})
}
