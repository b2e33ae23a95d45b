package shutdown

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// hung is the time that a container takes whose runtime never answers.
const hung = -1

// A timedRuntime has containers that take so many seconds to exit. It notes when each got SIGTERM, and when it ended.
type timedRuntime struct {
	cri.RuntimeServiceClient
	takes map[string]int
	began time.Time

	mu    sync.Mutex
	spans map[string]string
}

func (r *timedRuntime) StopContainer(
	ctx context.Context, request *cri.StopContainerRequest, _ ...grpc.CallOption,
) (*cri.StopContainerResponse, error) {
	signalled := time.Since(r.began)
	if takes := r.takes[request.GetContainerId()]; takes == hung {
		<-ctx.Done()
	} else {
		retry.Sleep(ctx, time.Duration(min(int64(takes), request.GetTimeout()))*time.Second)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spans[request.GetContainerId()] = fmt.Sprintf("%.0f-%.0f", signalled.Seconds(), time.Since(r.began).Seconds())
	return &cri.StopContainerResponse{}, ctx.Err()
}

func TestWhenEachContainerIsSignalledAndWhenItHasEnded(t *testing.T) {
	order := kubelink.StopOrder{
		"high":   {Priority: 1},
		"top":    {Priority: 2},
		"meshed": {Sidecars: []string{"first", "second"}},
	}
	hooked := containersOf("meshed/a meshed/first", "30")
	for _, c := range hooked {
		c.Annotations["io.kubernetes.container.preStopHandler"] = `{"sleep": {"seconds": 10}}`
	}
	for name, c := range map[string]struct {
		running []*cri.Container
		takes   map[string]int
		want    map[string]string
	}{
		"a priority begins when the one below has ended": {
			containersOf("top/a high/a low/a low/b", "30"),
			map[string]int{"low/a": 3, "low/b": 7, "high/a": 99, "top/a": 1},
			map[string]string{"low/a": "0-3", "low/b": "0-7", "high/a": "7-37", "top/a": "37-38"},
		},
		"sidecars stop in reverse, within the pod's grace period": {
			containersOf("meshed/first meshed/second meshed/a meshed/b", "30"),
			map[string]int{"meshed/a": 5, "meshed/b": 9, "meshed/second": 4, "meshed/first": 99},
			map[string]string{"meshed/a": "0-5", "meshed/b": "0-9", "meshed/second": "9-13", "meshed/first": "13-30"},
		},
		"a sidecar still gets SIGTERM when the time is up": {
			containersOf("meshed/first meshed/a", "30"),
			map[string]int{"meshed/a": 99, "meshed/first": 99},
			map[string]string{"meshed/a": "0-30", "meshed/first": "30-32"},
		},
		"hooks run side by side, and count against the grace period": {
			hooked,
			map[string]int{"meshed/a": 5, "meshed/first": 99},
			map[string]string{"meshed/a": "10-15", "meshed/first": "15-30"},
		},
		"a slow pod keeps its grace period, and leaves the next its own": {
			slices.Concat(containersOf("low/a", "3600"), containersOf("high/a", "60")),
			map[string]int{"low/a": 999, "high/a": 999},
			map[string]string{"low/a": "0-300", "high/a": "240-300"},
		},
		"a runtime that hangs is given up": {
			containersOf("low/a high/a top/a", "300"),
			map[string]int{"low/a": hung, "high/a": hung, "top/a": hung},
			map[string]string{"low/a": "0-320", "high/a": "100-320", "top/a": "200-320"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := &timedRuntime{takes: c.takes, began: time.Now(), spans: map[string]string{}}
				done := make(chan struct{})
				graphtest.Run(t, graph.Service{Name: "pods", Run: func(ctx context.Context) error {
					defer close(done)
					groups := arrange(c.running, nil, order)
					stopInOrder(ctx, r, groups, time.Now().Add(MaxGrace), func(context.Context) {})
					return nil
				}})
				<-done
				if !maps.Equal(r.spans, c.want) {
					t.Errorf("got %v, want %v", r.spans, c.want)
				}
			})
		})
	}
}

func TestVolumesAreFlushedBeforeThePodsThatMayServeThemStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		takes := map[string]int{"user/a": 3, "server/a": 1}
		r := &timedRuntime{takes: takes, began: time.Now(), spans: map[string]string{}}
		groups := arrange(containersOf("user/a server/a", "30"), nil, kubelink.StopOrder{"server": {Priority: 1}})
		done := make(chan struct{})
		graphtest.Run(t, graph.Service{Name: "pods", Run: func(ctx context.Context) error {
			defer close(done)
			flush := func(context.Context) { time.Sleep(10 * time.Second) }
			stopInOrder(ctx, r, groups, time.Now().Add(MaxGrace), flush)
			return nil
		}})
		<-done
		if want := map[string]string{"user/a": "0-3", "server/a": "13-14"}; !maps.Equal(r.spans, want) {
			t.Errorf("got %v, want %v", r.spans, want)
		}
	})
}
