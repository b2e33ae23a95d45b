package provision

import (
	"net/netip"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/imagetest"
)

const consoleCode = "AAAAA-AAAAA-AAAAA-AAAAA"

// serveSeeded returns a node "a" that has its seed already, and a home that has no cluster.
func serveSeeded(t *testing.T) (conn.Cluster, state.Node) {
	fake := nodetest.NewCluster(t)
	seeded := nodetest.Controller("a")
	seeded.Secret = consoleCode
	fake.Add(seeded)
	cluster := fake.Conn()
	known, err := cluster.Home.Cluster()
	imagetest.Must(t, err)
	imagetest.Must(t, cluster.Home.Forget())
	node := known.Node("a")
	node.Secret = consoleCode
	return cluster, node
}

func TestAdoptingByCodeKeepsTheSecretOfABootstrapImage(t *testing.T) {
	cluster, node := serveSeeded(t)
	imagetest.Must(t, cluster.Home.Save(state.Cluster{Secret: "the image's"}))
	_, err := bootstrap(t.Context(), cluster, node, &config.File{})
	imagetest.Must(t, err)
	if now, err := cluster.Home.Cluster(); now.Secret != "the image's" || now.Node("a").Secret != consoleCode {
		t.Errorf("the home has %+v: %v", now, err)
	}
}

func TestANodeGetsOnlyOneSeed(t *testing.T) {
	cluster, node := serveSeeded(t)
	makeSeed := func() ([]byte, error) {
		t.Error("a second seed was made")
		return nil, nil
	}
	imagetest.Must(t, GiveSeed(t.Context(), cluster.Home, node, makeSeed))
	node.Name = "b"
	if GiveSeed(t.Context(), cluster.Home, node, makeSeed) == nil {
		t.Error("it was adopted under a second name")
	}
}

func TestAFirstNodeIsFollowedToItsStaticAddress(t *testing.T) {
	static := []netip.Addr{netip.MustParseAddr("2001:db8::5"), netip.MustParseAddr("192.0.2.5")}
	for address, want := range map[string]string{
		"192.0.2.77":     "192.0.2.5:7443",
		"node.example":   "node.example:7443",
		"127.0.0.1:9000": "127.0.0.1:9000",
	} {
		if got := atStaticAddress(conn.NodeAt("a", address), static); got.NodeAPI != want {
			t.Errorf("from %s it is at %s, want %s", address, got.NodeAPI, want)
		}
	}
}
