package shutdown

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/workload/containerd"
)

// A machine is a CRI server, and the record of what happens around it.
type machine struct {
	cri.UnimplementedRuntimeServiceServer
	shutdown *Shutdown
	// intercept may keep a container from stopping. It can be nil.
	intercept func(context.Context, *cri.StopContainerRequest) error

	mu      sync.Mutex
	running []*cri.Container
	events  []string
}

func (m *machine) note(event string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.events = append(m.events, event)
}

func (m *machine) story() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return strings.Join(m.events, ", ")
}

func (m *machine) ListContainers(context.Context, *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &cri.ListContainersResponse{Containers: slices.Clone(m.running)}, nil
}

func (m *machine) StopContainer(ctx context.Context, r *cri.StopContainerRequest) (*cri.StopContainerResponse, error) {
	if m.intercept != nil {
		if err := m.intercept(ctx, r); err != nil {
			return nil, err
		}
	}
	m.note(r.GetContainerId())
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running = slices.DeleteFunc(m.running, func(c *cri.Container) bool { return c.GetId() == r.GetContainerId() })
	return &cri.StopContainerResponse{}, nil
}

func (m *machine) serve(t *testing.T) containerd.Socket {
	dir, err := os.Open(t.TempDir()) // whose path is too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	path := fmt.Sprintf("/proc/self/fd/%d/cri.sock", dir.Fd())
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", path)
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	cri.RegisterRuntimeServiceServer(server, m)
	go func() { _ = server.Serve(listener) }() // until it is stopped
	t.Cleanup(func() { server.Stop(); dir.Close() })
	return containerd.Socket(path)
}

// boot runs the two services around a stand-in for the kubernetes process, with the edges that it has.
// With a nil hold, that process never gets as far as to report.
func (m *machine) boot(t *testing.T, hold Hold) (g *graph.Graph, shutDown func()) {
	m.running = containersOf("high/a meshed/proxy meshed/a", "30")
	s := NewShutdown()
	m.shutdown = s
	s.SetOrder(kubelink.StopOrder{"high": {Priority: 1}, "meshed": {Sidecars: []string{"proxy"}}})
	key, err := pki.SelfSigned(pki.Request{Name: "node"})
	if err != nil {
		t.Fatal(err)
	}
	members, membersService := graphtest.Given("membership", membership.NewCache("node", key, membership.List{}))
	roles, rolesService := graphtest.Given("roles", membership.Roles{})
	containerd, containerdService := graphtest.Given("containerd", m.serve(t))
	guarded := graph.NewValue[Guarded]("guarded")
	kubernetes := graph.Service{
		Name:     "kubernetes",
		Needs:    graph.Keys(guarded),
		Watches:  graph.Keys(containerd),
		Provides: graph.Keys(s.Kubelet),
		Run: func(ctx context.Context) error {
			if _, err := containerd.Wait(ctx); err == nil && hold != nil {
				s.Kubelet.Provide(ctx, hold)
			}
			m.note("kubernetes runs")
			<-ctx.Done()
			m.note("kubernetes ends")
			return nil
		},
	}
	g, err = graph.New(func(string) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) },
		membersService, rolesService, containerdService, kubernetes,
		s.First(containerd), s.Rest(members, roles, containerd, guarded))
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { g.Run(ctx) })
	shutDown = func() { stop(); running.Wait() }
	t.Cleanup(shutDown)
	m.await(t, "kubernetes runs")
	return g, shutDown
}

func (m *machine) await(t *testing.T, story string) {
	t.Helper()
	graphtest.Eventually(t, time.Minute, func() error {
		if got := m.story(); got != story {
			return fmt.Errorf("got %q, want %q", got, story)
		}
		return nil
	})
}

func TestPodsStopBeforeKubernetesIfItsKubeletIsHeldAndOtherwiseAfterIt(t *testing.T) {
	const pods = "meshed/a, meshed/proxy, high/a"
	for name, c := range map[string]struct {
		hold func(*machine) error
		want string
	}{
		"held": {func(m *machine) error { m.note("held"); return nil }, "held, " + pods + ", kubernetes ends"},
		"hung": {func(*machine) error { return context.DeadlineExceeded }, "kubernetes ends, " + pods},
		"away": {nil, "kubernetes ends, " + pods},
	} {
		t.Run(name, func(t *testing.T) {
			m := &machine{}
			var hold Hold
			if c.hold != nil {
				hold = func(ctx context.Context) error {
					if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) > answerTimeout {
						t.Error("a hung process would hold up the shutdown")
					}
					return c.hold(m)
				}
			}
			_, shutDown := m.boot(t, hold)
			shutDown()
			if got, want := m.story(), "kubernetes runs, "+c.want; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestPodsOutliveARestartOfAnyService(t *testing.T) {
	m := &machine{}
	g, _ := m.boot(t, func(context.Context) error { m.note("held"); return errors.New("too early") })
	story := "kubernetes runs"
	for _, name := range []string{"pod-shutdown", "containerd", "kubernetes", "pods", "roles"} {
		if err := g.Restart(name); err != nil {
			t.Fatal(err)
		}
		if name != "pod-shutdown" && name != "containerd" {
			story += ", kubernetes ends, kubernetes runs"
		}
		graphtest.Eventually(t, time.Minute, func() error {
			all, _ := g.Statuses()
			if s, _ := graph.Find(all, name); s.Restarts == 0 || s.State != graph.Running {
				return fmt.Errorf("%s is %s", name, s.State)
			}
			return nil
		})
		m.await(t, story)
	}
}
