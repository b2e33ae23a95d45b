package policy

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
)

func TestAPodWaitsUntilTheKernelHasItsRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, client := t.Context(), fake.NewClientset()
		e := newEnforcer("near", client, time.Minute)
		expect := func(what string, err, want error) {
			t.Helper()
			if !errors.Is(err, want) {
				t.Fatalf("%s: got %v, want %v", what, err, want)
			}
		}
		expect("before any rules", e.AwaitSandbox(ctx, "new"), errNotInForce)

		var running atomic.Pointer[[]sandbox]
		running.Store(new([]sandbox))
		kernel := make(chan string, 1) // a load waits until the one before has been looked at
		graphtest.Run(t, graph.Service{Name: "network-policy", Run: func(ctx context.Context) error {
			return e.enforce(ctx,
				func(context.Context) ([]sandbox, error) { return *running.Load(), nil },
				func(_ context.Context, rules []byte) error { kernel <- string(rules); return nil })
		}})
		expect("with no policy", e.AwaitNamespace(ctx, "ours"), nil)
		expect("with no policy", e.AwaitSandbox(ctx, "new"), nil)

		_, err := client.NetworkingV1().NetworkPolicies("ours").Create(ctx, &networkingv1.NetworkPolicy{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ours", Name: "closed", UID: "closed"},
			Spec:       networkingv1.NetworkPolicySpec{PolicyTypes: []networkingv1.PolicyType{"Egress"}},
		}, metav1.CreateOptions{})
		expect("create a policy", err, nil)
		expect("while its rules are being loaded", e.AwaitNamespace(ctx, "ours"), errNotInForce)
		expect("in another namespace", e.AwaitNamespace(ctx, "theirs"), nil)
		<-kernel
		expect("once they are", e.AwaitNamespace(ctx, "ours"), nil)

		running.Store(&[]sandbox{{id: "new", namespace: "ours", addresses: []corev1.PodIP{{IP: "10.0.0.7"}}}})
		expect("while its address is being loaded", e.AwaitSandbox(ctx, "new"), errNotInForce)
		<-kernel
		expect("once it is", e.AwaitSandbox(ctx, "new"), nil)
		if rules := <-kernel; !strings.Contains(rules, "ip saddr 10.0.0.7 goto Egress0") {
			t.Error(rules)
		}
	})
}
