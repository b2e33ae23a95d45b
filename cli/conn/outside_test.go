package conn_test

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/network/splice"
)

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	nodetest.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// behindBalancer leaves the home only an endpoint, which leads to each of the nodes in turn.
func behindBalancer(t *testing.T, c *nodetest.Cluster, nodes ...*nodetest.Node) {
	t.Helper()
	listener := listen(t)
	var running sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for turn := 0; ; turn++ {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := new(net.Dialer).DialContext(t.Context(), "tcp", nodes[turn%len(nodes)].Address().NodeAPI)
			if err != nil {
				near.Close()
				continue
			}
			go splice.Join(near, far)
		}
	})
	nodetest.Must(t, c.Home.Edit(func(known *state.Cluster) {
		known.Nodes, known.Endpoint = nil, state.Node{NodeAPI: listener.Addr().String()}
	}))
}

func TestTheEndpointIsAskedUntilAWorkingControllerAnswers(t *testing.T) {
	c := nodetest.NewCluster(t)
	dead, cutOff, serving := nodetest.Controller("dead"), nodetest.Controller("cut-off"), nodetest.Controller("serving")
	cutOff.Edit(func(s *nodev1.StatusResponse) { s.Serving = false })
	c.Add(dead, cutOff, serving)
	dead.Stop()
	behindBalancer(t, c, dead, cutOff, serving)
	for _, want := range []string{"serving", "cut-off"} {
		nodetest.Must(t, c.Conn().OnNode(t.Context(), func(_ context.Context, s *conn.Session) error {
			if s.Node.Name != want {
				t.Errorf("got %q, want %q", s.Node.Name, want)
			}
			return nil
		}))
		serving.Stop()
	}
}

func TestASessionNeverPassesToAnotherControllerBehindTheEndpoint(t *testing.T) {
	c := nodetest.NewCluster(t)
	a, b := nodetest.Controller("a"), nodetest.Controller("b")
	c.Add(a, b)
	behindBalancer(t, c, a, b)
	nodetest.Must(t, c.Conn().OnController(t.Context(), conn.Bounded(func(ctx context.Context, s *conn.Session) error {
		a.Stop()
		for ctx.Err() == nil {
			status, err := s.Status(ctx, &nodev1.StatusRequest{})
			if err == nil {
				t.Fatalf("%s has answered a call for a", status.GetName())
			}
			if strings.Contains(err.Error(), "b answers now") {
				return nil
			}
			time.Sleep(10 * time.Millisecond)
		}
		return ctx.Err()
	})))
}

func TestARestoredClustersHomeDoesNotUseTheOriginalBehindTheEndpoint(t *testing.T) {
	c := nodetest.NewCluster(t)
	original := nodetest.Controller("original")
	c.Add(original)
	behindBalancer(t, c, original)
	nodetest.Must(t, c.Home.Edit(func(known *state.Cluster) { known.Epoch = 1 }))
	_, err := c.Conn().ControllerStatus(t.Context())
	nodetest.WantError(t, err, "before a restore")
}

func TestANodeWhoseAddressIsSilentIsSoonReachedThroughTheEndpoint(t *testing.T) {
	c := nodetest.NewCluster(t)
	a, w := nodetest.Controller("a"), nodetest.Worker("w")
	c.Add(carrier{Node: a, to: w}, w)
	behindBalancer(t, c, a)
	// This is less than the time for which its address alone would be tried.
	ctx, cancel := context.WithTimeout(t.Context(), conn.CallTimeout/2)
	defer cancel()
	status, err := c.Conn().Status(ctx, state.Node{Name: "w", NodeAPI: listen(t).Addr().String()})
	if status.GetName() != "w" {
		t.Errorf("got %q: %v", status.GetName(), err)
	}
}

func TestACommandForAllNodesFailsIfOnlyTheEndpointIsKnownAndThatIsDown(t *testing.T) {
	c := nodetest.NewCluster(t)
	a := nodetest.Controller("a")
	c.Add(a)
	behindBalancer(t, c, a)
	a.Stop()
	err := c.Conn().OnEach(t.Context(), func(context.Context, *conn.Session) error { return nil })
	nodetest.WantError(t, err, "the endpoint")
}
