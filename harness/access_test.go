package harness_test

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cmd/keelson/home"
	"github.com/keelson-os/keelson/harness/inside"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/localcluster/lan"
	"github.com/keelson-os/keelson/services/pki"
)

// dial connects with a key, and takes any server.
func dial(t *testing.T, address string, key tls.Certificate) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithNoProxy(),
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{key}})))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestOnlyTheHolderOfTheCodeAdoptsANode(t *testing.T) {
	n, code := fresh(t, lan.Config{})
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

	n.Run(t, "adopt", n.api, strings.ToLower(code), "--name", "rack-1")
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

	admin, err := home.Home(n.Home).Admin()
	if err != nil {
		t.Fatal(err)
	}
	stream, err := reflection.NewServerReflectionClient(dial(t, n.api, admin)).ServerReflectionInfo(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	err = stream.Send(&reflection.ServerReflectionRequest{MessageRequest: &reflection.ServerReflectionRequest_ListServices{}})
	reply, failure := stream.Recv()
	if !slices.ContainsFunc(reply.GetListServicesResponse().GetService(), func(s *reflection.ServiceResponse) bool { return s.GetName() == "keelson.node.v1.Node" }) {
		t.Errorf("reflection gave %v: %v", reply, errors.Join(err, failure))
	}
}

func TestNewerStateIsReportedAndLeftAlone(t *testing.T) {
	n, _ := fresh(t, lan.Config{})
	n.Cut()
	const secret = "a secret of twenty characters"
	owner := must[seed.Owner](t)(home.Home(n.Home).Owner())
	founding := seed.Seed{Version: seed.Version, Action: seed.Found, Secret: secret, Owner: owner}
	encoded := must[[]byte](t)(json.Marshal(founding))
	newer, identity := []byte(`{"format": "keelson-identity", "version": 3, "content": {}}`), filepath.Join(n.Root, layout.Identity)
	for path, data := range map[string][]byte{filepath.Join(n.Root, inside.SeedFile): encoded, identity: newer} {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cluster := home.Cluster{Secret: secret, Nodes: []home.Node{{Name: "node", NodeAPI: n.api}}}
	if err := home.Home(n.Home).Save(cluster); err != nil {
		t.Fatal(err)
	}
	n.Start()
	n.Await(t, "problem: identity: /state/identity.json: keelson-identity version 3 was written by a newer release", "status")
	n.Shows(t, "apiserver waits for kubernetes, which waits for identity", "services")
	n.Refuses(t, "which waits for identity", "kubeconfig")
	if stored, err := os.ReadFile(identity); !bytes.Equal(stored, newer) {
		t.Errorf("the node changed what it could not read, to %s: %v", stored, err)
	}
}

func TestLeaseIsRenewedAndSetsTheResolver(t *testing.T) {
	const lease = 10 * time.Second
	n, code := fresh(t, lan.Config{Lease: lease})
	caller, err := pki.SelfSigned(pki.Request{Name: "caller", Client: true})
	if err != nil {
		t.Fatal(err)
	}
	if text, err := os.ReadFile(n.Path(layout.ResolvConf)); string(text) != "nameserver 192.0.2.1\n" {
		t.Errorf("resolv.conf is %q: %v", text, err)
	}
	// The kernel removes an address whose lease has run out.
	time.Sleep(lease + lease/2)
	conn, _, err := client.Contact(t.Context(), n.api, caller.TLS(), code)
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
	if console := n.Console(); strings.Count(console, "network is running") != 1 || strings.Contains(console, "network is degraded") {
		t.Errorf("the network was interrupted:\n%s", console)
	}
}
