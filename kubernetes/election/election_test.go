package election

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
)

// A candidate stands for one term. Its work takes five seconds to stop.
type candidate struct {
	working atomic.Bool
	resign  context.CancelFunc
	ended   chan error
	health  *leaderelection.HealthzAdaptor
}

func stand(t *testing.T, client *fake.Clientset, name string) *candidate {
	lock := &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "lease"},
		Client:     client.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: name},
	}
	c := &candidate{ended: make(chan error, 1), health: leaderelection.NewLeaderHealthzAdaptor(0)}
	work := func(ctx context.Context) error {
		c.working.Store(true)
		defer c.working.Store(false)
		<-ctx.Done()
		time.Sleep(5 * time.Second)
		return nil
	}
	graphtest.Run(t, graph.Service{Name: name, Run: func(ctx context.Context) error {
		ctx, c.resign = context.WithCancel(ctx)
		c.ended <- runTerm(ctx, lock, time.Second, c.health, work)
		return nil
	}})
	synctest.Wait()
	return c
}

func TestTheLeaseIsHandedOnOnlyOnceTheWorkHasStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset()
		first, second := stand(t, client, "first"), stand(t, client, "second")
		time.Sleep(time.Minute)
		first.resign()
		time.Sleep(5*time.Second - time.Millisecond)
		if !first.working.Load() || second.working.Load() {
			t.Error("the second took over while the first was stopping")
		}
		time.Sleep(5 * time.Second) // This is well before the lease would expire.
		if !second.working.Load() {
			t.Error("the second has not taken over")
		}
	})
}

func TestATermEndsWhenTheLeaseCannotBeRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset()
		var away atomic.Bool
		client.PrependReactor("*", "*", func(k8stesting.Action) (bool, runtime.Object, error) {
			return away.Load(), nil, errors.New("the apiserver is away")
		})
		leader := stand(t, client, "leader")
		if err := leader.health.Check(nil); err != nil {
			t.Errorf("the leader is not healthy: %v", err)
		}
		away.Store(true)
		time.Sleep(16 * time.Second)
		if leader.health.Check(nil) == nil {
			t.Error("it is healthy, though it works and its lease has run out")
		}
		if err := <-leader.ended; reason.Of(err) != reason.LeaseLost || leader.working.Load() {
			t.Errorf("the term ended with: %v", err)
		}
	})
}
