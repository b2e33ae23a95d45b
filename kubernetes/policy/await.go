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

func (e *Enforcer) publish(c *cluster) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.inForce = c
	close(e.reloaded)
	e.reloaded = make(chan struct{})
}

// await returns once covers holds for the rules that are in force.
func (e *Enforcer) await(ctx context.Context, covers func(context.Context, *cluster) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, e.patience)
	defer cancel()
	for {
		e.mu.Lock()
		inForce, reloaded := e.inForce, e.reloaded
		e.mu.Unlock()
		if inForce != nil {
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
		generations := map[types.UID]int64{}
		for _, p := range inForce.policies {
			if p.Namespace == namespace {
				generations[p.UID] = p.Generation
			}
		}
		differs := func(p networkingv1.NetworkPolicy) bool {
			generation, ok := generations[p.UID]
			return !ok || generation != p.Generation
		}
		return len(stored.Items) == len(generations) && !slices.ContainsFunc(stored.Items, differs), nil
	})
}

// AwaitSandbox returns once the rules apply to the addresses of a sandbox. It needs no apiserver.
func (e *Enforcer) AwaitSandbox(ctx context.Context, id string) error {
	return e.await(ctx, func(_ context.Context, inForce *cluster) (bool, error) {
		if len(inForce.policies) == 0 ||
			slices.ContainsFunc(inForce.sandboxes, func(s sandbox) bool { return s.id == id }) {
			return true, nil
		}
		select {
		case e.asked <- struct{}{}:
		default:
		}
		return false, nil
	})
}
