package nodeapi

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

// fakeServices has one service, and panics when it is asked to restart that.
type fakeServices struct{}

func (fakeServices) Addons() []kubelink.Addon { return nil }

func (fakeServices) Statuses() ([]graph.Status, <-chan struct{}) {
	return []graph.Status{{Name: "dns", State: graph.Running}}, nil
}

func (fakeServices) Restart(name string) error {
	if name == "dns" {
		panic("boom")
	}
	return graph.ErrUnknown
}

func newKey(t *testing.T) pki.Certificate {
	t.Helper()
	certificate, err := pki.SelfSigned(pki.Request{Name: "test", Hosts: []string{client.ServerName}})
	if err != nil {
		t.Fatal(err)
	}
	return certificate
}

// A seededNode serves the API on the loopback interface, as a node that has found a seed and has no identity yet.
type seededNode struct {
	*client.Client
	logs *logs.Store
	// replaceAdmin has the seed name another key.
	replaceAdmin func()
}

func startSeededNode(t *testing.T) seededNode {
	t.Helper()
	admin := newKey(t)
	search := identity.Search{Seed: seed.Seed{Owner: seed.Owner{Admin: admin.Certificate.RawSubjectPublicKeyInfo}}}
	api := API{
		Services: fakeServices{},
		Logs:     new(logs.Store),
		Adoption: new(identity.Adoption),
		Seed:     graph.NewValue[identity.Search]("the seed"),
		BootInfo: graph.NewValue[bootinfo.Info]("the boot info"),
		Identity: graph.NewValue[*identity.Identity]("the identity"),
		Current:  graph.NewValue[*identity.Identity]("the current identity"),
		Peers:    graph.NewValue[*peerapi.Node]("the peers"),
	}
	values := graph.Keys(api.Seed, api.BootInfo, api.Identity, api.Current, api.Peers)
	providing, serving := make(chan context.Context, 1), make(chan context.Context, 1)
	graphtest.Run(t,
		graph.Service{Name: "values", Provides: values, Run: handOver(providing)},
		graph.Service{Name: "node-api", Watches: values, Run: handOver(serving)},
	)
	provider := <-providing
	api.Seed.Provide(provider, search)
	api.BootInfo.Provide(provider, bootinfo.Info{})

	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	rpc := (&server{api: api, service: <-serving, temporary: newKey(t)}).newGRPCServer()
	go func() { _ = rpc.Serve(listener) }()
	t.Cleanup(rpc.Stop)
	c, _, err := client.Unpinned(t.Context(), listener.Addr().String(), admin.TLS())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return seededNode{Client: c, logs: api.Logs, replaceAdmin: func() { api.Seed.Provide(provider, identity.Search{}) }}
}

// handOver returns a service's Run that lets the test act in its place.
func handOver(to chan<- context.Context) func(context.Context) error {
	return func(ctx context.Context) error {
		to <- ctx
		<-ctx.Done()
		return nil
	}
}

func TestCodesReachTheClientFromCallsAndStreams(t *testing.T) {
	node := startSeededNode(t)
	_, callErr := node.RestartService(t.Context(), &nodev1.RestartServiceRequest{Name: "etcd"})
	stream, err := node.Logs(t.Context(), &nodev1.LogsRequest{Service: "etcd"})
	if err != nil {
		t.Fatal(err)
	}
	_, streamErr := stream.Recv()
	const want = `rpc error: code = NotFound desc = there is no service "etcd"; there are: dns`
	for _, err := range []error{callErr, streamErr} {
		if reason.Of(err) != reason.UnknownService || err.Error() != want {
			t.Errorf("the code is %q: %v", reason.Of(err), err)
		}
	}
}

func TestAControllerThatKnowsNothingOfItsClusterIsPassedOverInARecovery(t *testing.T) {
	_, err := startSeededNode(t).Recovery().RecoverQuorum(t.Context(), &nodev1.RecoverQuorumRequest{DryRun: true})
	if reason.Of(err) != reason.CannotRecoverHere || status.Code(err) != codes.FailedPrecondition {
		t.Errorf("the code is %q: %v", reason.Of(err), err)
	}
}

func TestACallThatPanicsFailsAndIsAuditedUnlikeOneThatOnlyReads(t *testing.T) {
	node := startSeededNode(t)
	_, err := node.RestartService(t.Context(), &nodev1.RestartServiceRequest{Name: "dns"})
	if reason.Of(err) != reason.CallFailed {
		t.Errorf("the code is %q: %v", reason.Of(err), err)
	}
	if _, err := node.ListServices(t.Context(), &nodev1.ListServicesRequest{}); err != nil {
		t.Error(err)
	}
	entries, _ := node.logs.Read(logs.Audit, 0)
	const want = `Node/RestartService","request":{"name":"dns"},"result":"Unknown"}`
	if len(entries) != 1 || !strings.HasSuffix(entries[0].Message, want) {
		t.Errorf("the audit log has %v", entries)
	}
}

func TestAnOpenStreamEndsWhenItsUserLosesAccess(t *testing.T) {
	node := startSeededNode(t)
	node.logs.Append("dns", slog.LevelInfo, "hello")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	stream, err := node.Logs(ctx, &nodev1.LogsRequest{Service: "dns", Follow: true})
	if err != nil {
		t.Fatal(err)
	}
	if reply, err := stream.Recv(); err != nil || reply.GetEntries()[0].GetMessage() != "hello" {
		t.Fatalf("the log begins with %v: %v", reply, err)
	}
	node.replaceAdmin()
	if _, err := stream.Recv(); status.Code(err) != codes.PermissionDenied {
		t.Errorf("the stream ends with %v", err)
	}
}
