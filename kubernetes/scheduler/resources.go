package scheduler

import (
	"net/http"
	"sync/atomic"

	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/metrics/resources"
)

// podResources serves /metrics/resources, the requests and limits of all pods. As upstream, only the leader has any, so
// that no pod is counted twice.
type podResources struct{ leader atomic.Pointer[http.Handler] }

// serveFrom makes it serve these pods until the returned function is called.
func (p *podResources) serveFrom(pods listers.PodLister) (stop func()) {
	p.leader.Store(new(resources.Handler(pods)))
	return func() { p.leader.Store(nil) }
}

func (p *podResources) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if handler := p.leader.Load(); handler != nil {
		(*handler).ServeHTTP(w, r)
	}
}
