package resourcemetrics

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	kubeletclient "k8s.io/kubernetes/pkg/kubelet/client"
)

const (
	// reuseFor is how long a kubelet is left alone after it was asked. It measures only every 10 to 20 seconds.
	reuseFor = 5 * time.Second
	// keepFor is how long a kubelet's answer stands in for later ones that do not come.
	keepFor = time.Minute
	// patience is how long a request waits for kubelets, on a machine that is not slowed down.
	patience = 3 * time.Second
	// askTimeout bounds the call of a kubelet, which goes on for the next request's sake.
	askTimeout = 40 * time.Second
	// maxSummary bounds a kubelet's answer, which takes about 2 KiB for each pod.
	maxSummary = 16 << 20
)

// Kubelets asks kubelets what their nodes and pods use, and remembers the answers for a short while.
type Kubelets struct {
	ask      func(ctx context.Context, node string) (*stats.Summary, error)
	patience time.Duration

	mu    sync.Mutex
	calls map[string]*call // the latest for each node
}

// A call is one question to a kubelet. Its fields are guarded by [Kubelets.mu].
type call struct {
	began time.Time
	ended time.Time // zero while it is under way
	done  chan struct{}
	// failing says that this call has failed or, while it is under way, that the one before did.
	failing bool
	// usage is the latest answer, which may be that to an earlier call.
	usage    *nodeUsage
	answered time.Time
}

// NewKubelets reaches kubelets as the apiserver does for logs and exec. slowdown stretches the wait for them.
func NewKubelets(connections kubeletclient.ConnectionInfoGetter, slowdown int) *Kubelets {
	return &Kubelets{
		ask: func(ctx context.Context, node string) (*stats.Summary, error) {
			return fetchSummary(ctx, connections, node)
		},
		patience: min(patience*time.Duration(slowdown), askTimeout),
		calls:    map[string]*call{},
	}
}

// usage returns what is known of the nodes, by name. It asks all at once, and leaves out those that do not answer.
func (k *Kubelets) usage(ctx context.Context, nodes []*corev1.Node) map[string]*nodeUsage {
	calls := map[string]*call{}
	for _, node := range nodes {
		if !isLost(node) {
			calls[node.Name] = k.call(node.Name)
		}
	}
	all := map[string]*nodeUsage{}
	for name, c := range calls {
		if usage := k.await(ctx, c); usage != nil {
			all[name] = usage
		}
	}
	return all
}

// isLost reports whether the cluster has stopped hearing from a node. One that is only not Ready still answers.
func isLost(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	})
}

// call returns a node's call that is under way or has just ended, or else begins one.
func (k *Kubelets) call(node string) *call {
	k.mu.Lock()
	defer k.mu.Unlock()
	last := k.calls[node]
	if last != nil && (last.ended.IsZero() || time.Since(last.ended) < reuseFor) {
		return last
	}
	c := &call{began: time.Now(), done: make(chan struct{})}
	if last != nil {
		c.failing, c.usage, c.answered = last.failing, last.usage, last.answered
	}
	k.calls[node] = c
	go k.run(node, c)
	return c
}

func (k *Kubelets) run(node string, c *call) {
	// Requests share the call, so it has the context of none of them.
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	summary, err := k.ask(ctx, node)

	k.mu.Lock()
	defer k.mu.Unlock()
	if err == nil {
		c.usage, c.answered = readSummary(summary), time.Now()
	} else if !c.failing {
		klog.ErrorS(err, "A kubelet gives no resource metrics", "node", node)
	}
	c.failing, c.ended = err != nil, time.Now()
	close(c.done)
	time.AfterFunc(keepFor, func() { k.forget(node, c) })
}

func (k *Kubelets) forget(node string, c *call) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.calls[node] == c {
		delete(k.calls, node)
	}
}

// await returns a call's answer, or an earlier one, or nil. It does not wait for a kubelet that failed last time.
func (k *Kubelets) await(ctx context.Context, c *call) *nodeUsage {
	k.mu.Lock()
	failing := c.failing
	k.mu.Unlock()
	if !failing {
		ctx, cancel := context.WithDeadline(ctx, c.began.Add(k.patience))
		defer cancel()
		select {
		case <-c.done:
		case <-ctx.Done():
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(c.answered) > keepFor {
		return nil
	}
	return c.usage
}

// fetchSummary reads the kubelet's summary, because that has rates of CPU use. The kubelet's /metrics/resource has only
// counters, so a first request could not be answered without having polled.
func fetchSummary(
	ctx context.Context, connections kubeletclient.ConnectionInfoGetter, node string,
) (*stats.Summary, error) {
	kubelet, err := connections.GetConnectionInfo(ctx, types.NodeName(node))
	if err != nil {
		return nil, err
	}
	address := url.URL{
		Scheme:   kubelet.Scheme,
		Host:     net.JoinHostPort(kubelet.Hostname, kubelet.Port),
		Path:     "/stats/summary",
		RawQuery: "only_cpu_and_memory=true",
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), http.NoBody)
	if err != nil {
		return nil, err
	}
	// Without a client, no redirect is followed with the apiserver's certificate.
	response, err := kubelet.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("get %s: %s", &address, response.Status)
	}
	summary := &stats.Summary{}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxSummary)).Decode(summary); err != nil {
		return nil, fmt.Errorf("read %s: %w", &address, err)
	}
	return summary, nil
}
