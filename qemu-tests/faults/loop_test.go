package faults

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/qemu-tests/ledger"
)

// registerServer stands in for an apiserver, as far as the workload uses one.
type registerServer struct {
	mu     sync.Mutex
	values map[string]string
}

func (s *registerServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := path.Base(r.URL.Path)
	if s.values[name] == "" {
		s.values[name] = "0"
	}
	if r.Method == http.MethodPatch {
		var patch [2]struct{ Value string }
		if err := json.NewDecoder(r.Body).Decode(&patch); err != nil || patch[0].Value != s.values[name] {
			w.WriteHeader(http.StatusUnprocessableEntity)
			return
		}
		s.values[name] = patch[1].Value
	}
	fmt.Fprintf(w, `{"data": {"value": %q}}`, s.values[name])
}

func registerClient(t *testing.T) *ledger.Client {
	server := httptest.NewTLSServer(&registerServer{values: map[string]string{}})
	t.Cleanup(server.Close)
	trusting := &tls.Config{InsecureSkipVerify: true}
	return ledger.NewClient(trusting, time.Minute, func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	})
}

func TestClustersShareTheFaultsThatOneWouldGet(t *testing.T) {
	const count = 12
	t.Setenv("FAULT_SEED", "7")
	t.Setenv("FAULT_FROM", "1")
	t.Setenv("FAULTS", "")
	inflicted := func(clusters int) map[string]int {
		t.Setenv("FAULT_CLUSTERS", fmt.Sprint(clusters))
		var mu sync.Mutex
		seen := map[string]int{}
		var busy sync.WaitGroup // lest the first cluster take them all
		busy.Add(clusters)
		Spread(t, "shared", count, func(t *testing.T) Suite {
			arrive := sync.OnceFunc(busy.Done)
			s := Suite{Pause: time.Second, Patience: time.Minute, AwaitHealthy: func(*testing.T) {}}
			s.Clients = []*ledger.Client{registerClient(t)}
			for _, kind := range []string{"power", "partition"} {
				s.Faults = append(s.Faults, Fault{Name: kind, Inflict: func(_ *testing.T, r *rand.Rand) string {
					arrive()
					busy.Wait()
					mu.Lock()
					defer mu.Unlock()
					seen[fmt.Sprint(kind, r.Uint64())]++
					return kind
				}})
			}
			return s
		})
		return seen
	}
	if alone, shared := inflicted(1), inflicted(3); len(alone) != count || !maps.Equal(alone, shared) {
		t.Errorf("one cluster got %v, and three got %v", alone, shared)
	}
}
