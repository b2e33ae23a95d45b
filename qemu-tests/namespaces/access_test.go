package namespaces

import (
	"crypto/tls"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/cli/state"
)

// dial connects with a key, and takes any server.
func dial(t *testing.T, address string, key tls.Certificate) *grpc.ClientConn {
	t.Helper()
	secure := credentials.NewTLS(&tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{key}})
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithNoProxy(), grpc.WithTransportCredentials(secure))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestOnlyTheHolderOfTheCodeAdoptsANode(t *testing.T) {
	if !apart(t) {
		return
	}
	n, code := fresh(t)
	stranger, err := pki.SelfSigned(pki.Request{Name: "admin", Client: true})
	if err != nil {
		t.Fatal(err)
	}
	early := nodev1.NewNodeClient(dial(t, n.api, stranger.TLS()))
	if _, err := early.Status(t.Context(), &nodev1.StatusRequest{}); status.Code(err) != codes.PermissionDenied {
		t.Errorf("a stranger asked a new node for its status: %v", err)
	}
	n.Refuses(t, "not this node's", "adopt", n.api, "AAAAA-AAAAA-AAAAA-AAAAA")
	n.Refuses(t, "there is no cluster", "status")

	n.Run(t, "adopt", n.api, strings.ToLower(code), "--name", "rack-1", "--config", "testdata/lone.yaml")
	if got := n.Status(t); got.Name != "rack-1" || got.State != "ready" {
		t.Errorf("the adopted node is %+v", got)
	}
	if strings.Contains(n.Run(t, "logs", "init")+n.Run(t, "logs", "identity"), code) {
		t.Error("the code is in a log")
	}
	if _, err := early.Reboot(t.Context(), &nodev1.RebootRequest{}); status.Code(err) != codes.PermissionDenied {
		t.Errorf("a stranger kept its connection and asked for a reboot: %v", err)
	}
	if _, _, err := client.Contact(t.Context(), n.api, stranger.TLS(), code); err == nil {
		t.Error("the code still lets a stranger in")
	}

	admin, err := state.Home(n.Home).Admin()
	if err != nil {
		t.Fatal(err)
	}
	stream, err := reflection.NewServerReflectionClient(dial(t, n.api, admin)).ServerReflectionInfo(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	list := &reflection.ServerReflectionRequest_ListServices{}
	if err := stream.Send(&reflection.ServerReflectionRequest{MessageRequest: list}); err != nil {
		t.Fatal(err)
	}
	reply := must[*reflection.ServerReflectionResponse](t)(stream.Recv())
	isNode := func(s *reflection.ServiceResponse) bool { return s.GetName() == "keelson.node.v1.Node" }
	if !slices.ContainsFunc(reply.GetListServicesResponse().GetService(), isNode) {
		t.Errorf("reflection gave %v", reply)
	}
}

func TestNewerStateIsReportedAndLeftAlone(t *testing.T) {
	if !apart(t) {
		return
	}
	const secret = "a secret of twenty characters"
	const newer = `{"format": "keelson-identity", "version": 3, "content": {}}`
	n := lone(t)
	n.plantBootstrap(t, seed.Seed{Secret: secret})
	n.writeState(t, layout.Identity, newer)
	n.expectSeeded(t, "node", secret)
	n.On(t)
	clitest.AwaitRow(t, n.CLI, func(s clitest.Status) bool {
		return s.HasProblem("identity: /state/identity.json: keelson-identity version 3 was written by a newer release")
	}, "status")
	n.Shows(t, "apiserver waits for kubernetes, which waits for identity", "services")
	n.Refuses(t, "which waits for identity", "kubeconfig")
	if stored, err := os.ReadFile(n.stored(layout.Identity)); string(stored) != newer {
		t.Errorf("the node changed what it could not read, to %s: %v", stored, err)
	}
}

func TestLeaseIsRenewedAndSetsTheResolver(t *testing.T) {
	if !apart(t) {
		return
	}
	const lease = 10 * time.Second
	// The rack's own network gives leases for an hour, so the machine is plugged into another.
	n := lone(t)
	if err := n.rack.Network.StopLAN(); err != nil {
		t.Fatal(err)
	}
	network := must[*lan.LAN](t)(lan.New(t.Context(), lan.Config{Lease: lease}))
	frames := network.Capture(t.Context())
	n.On(t)
	machines := must[driver.Driver](t)(localcluster.OpenDriver(localcluster.Namespaces, t.TempDir(), n.Program))
	var nic io.ReadWriteCloser
	graphtest.Eventually(t, patience, func() (err error) {
		nic, err = machines.NIC(n.Hardware())
		return err
	})
	go func() { _ = network.Plug(t.Context(), nic) }() // until the test ends
	listener := must[net.Listener](t)(new(net.ListenConfig).Listen(t.Context(), "tcp", n.api))
	go network.Forward(t.Context(), listener, n.Host, client.Port)
	code, leased := n.AwaitCode(t), time.Now()
	if text, err := os.ReadFile(n.Inside().Path(layout.ResolvConf)); string(text) != "nameserver 192.0.2.1\n" {
		t.Errorf("resolv.conf is %q: %v", text, err)
	}

	// The kernel removes an address whose lease has run out.
	for time.Since(leased) < lease {
		awaitLease(t, frames)
	}
	caller := must[pki.Certificate](t)(pki.SelfSigned(pki.Request{Name: "caller", Client: true}))
	conn, _, err := client.Contact(t.Context(), n.api, caller.TLS(), code)
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
	_, since, _ := strings.Cut(n.ConsoleText(), "network is running")
	if strings.Contains(since, "network is ") {
		t.Errorf("the network was interrupted:\n%s", since)
	}
}

// awaitLease waits for the next frame that grants or renews one.
func awaitLease(t *testing.T, frames <-chan []byte) {
	t.Helper()
	const headers = 14 + 20 + 8 // Ethernet, IPv4 and UDP
	for deadline := time.After(patience); ; {
		select {
		case frame := <-frames:
			message, err := dhcpv4.FromBytes(frame[min(headers, len(frame)):])
			if err == nil && message.MessageType() == dhcpv4.MessageTypeAck {
				return
			}
		case <-deadline:
			t.Fatal("the lease is not renewed")
		}
	}
}
