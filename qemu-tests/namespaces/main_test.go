package namespaces

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const (
	patience = 3 * time.Minute
	// rotationPatience is for a rotation of Kubernetes' CAs, which stands still for 150 seconds for the pods' sake.
	rotationPatience = 10 * time.Minute
)

// apart is [rig.Apart] for a test that runs beside others. Every test that has a rack begins with it.
func apart(t *testing.T) bool {
	t.Helper()
	t.Parallel()
	return rig.Apart(t)
}

// node is a server of a rack, with the operator's CLI.
type node struct {
	*rig.Server
	clitest.CLI
	rack rig.Rack
	// api is where the host reaches its node API.
	api string
}

func newCLI(t testing.TB) clitest.CLI {
	return clitest.CLI{Program: rig.Out("keelson"), Home: t.TempDir(), Patience: patience}
}

// installIn returns a machine that is off, and has stored nothing. The seed may be "".
func installIn(t testing.TB, rack rig.Rack, seed string) node {
	t.Helper()
	server := rack.Install(t, rig.Out(builder.DiskFile), seed)
	return node{Server: server, CLI: rack.CLI, rack: rack, api: server.NodeAPI.String()}
}

// lone returns such a machine with no seed, in a rack of its own.
func lone(t *testing.T) node {
	t.Helper()
	return installIn(t, rig.NewEmptyRack(t, localcluster.Namespaces), "")
}

// fresh returns a running node that has no seed, and the code on its console.
func fresh(t *testing.T) (n node, code string) {
	t.Helper()
	n = lone(t)
	n.On(t)
	return n, n.AwaitCode(t)
}

// bootstrapped returns a node that is a ready cluster.
func bootstrapped(t *testing.T) node {
	t.Helper()
	n, code := fresh(t)
	n.Run(t, "adopt", n.api, code, "--config", "testdata/lone.yaml")
	n.rack.Introduce(t, rig.Node, n.Server)
	return n
}

// On turns the node on, after pulling its plug if need be. What the test has put on its disk becomes the node's.
func (n node) On(t testing.TB) {
	t.Helper()
	n.Off(t)
	n.Inside().Own(t)
	n.Server.On(t)
}

// stored returns where the host finds a path under /state or /var.
func (n node) stored(path ...string) string { return n.Inside().Stored(path...) }

// dialAlias connects to the apiserver's alias, as the node's own programs do.
func (n node) dialAlias(ctx context.Context) (net.Conn, error) {
	return n.Inside().Dial(ctx, net.JoinHostPort("127.0.0.1", strconv.Itoa(layout.APIServerPort)))
}

// plantBootstrap gives the node a seed that bootstraps a cluster for the home's owner. The caller fills in the rest.
func (n node) plantBootstrap(t *testing.T, s seed.Seed) {
	t.Helper()
	s.Version, s.Action, s.Owner = seed.Version, seed.Found, must[seed.Owner](t)(state.Home(n.Home).Owner())
	s.Cluster.Kubernetes.PodNetwork = config.PodNetworkRouted
	n.Plant(t, string(must[[]byte](t)(json.Marshal(s))))
}

// expectSeeded has the home know a node that is to found a cluster from a seed with that secret.
func (n node) expectSeeded(t *testing.T, name, secret string) {
	t.Helper()
	if err := state.Home(n.Home).Save(state.Cluster{Secret: secret}); err != nil {
		t.Fatal(err)
	}
	n.rack.Introduce(t, name, n.Server)
}

func must[T any](t testing.TB) func(T, error) T { return rig.Must[T](t) }

// awaitFile returns a file's content, once that holds want.
func awaitFile(t *testing.T, path, want string) (content string) {
	t.Helper()
	graphtest.Eventually(t, patience, func() error {
		data, err := os.ReadFile(path)
		if content = string(data); err == nil && !strings.Contains(content, want) {
			err = fmt.Errorf("%s does not hold %s", path, want)
		}
		return err
	})
	return content
}

// awaitGone waits until there is nothing at any of the paths.
func awaitGone(t *testing.T, paths ...string) {
	t.Helper()
	for _, path := range paths {
		graphtest.Eventually(t, patience, func() error {
			if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
				return errors.Join(errors.New(path+" is still there"), err)
			}
			return nil
		})
	}
}

// awaitSuccess repeats a command until it succeeds.
func awaitSuccess(t *testing.T, c clitest.CLI, args ...string) {
	t.Helper()
	graphtest.Eventually(t, c.Patience, func() error {
		_, err := c.Try(t.Context(), args...)
		return err
	})
}

// awaitConfigMap has the node of that name, or with "" any, take the creation of a ConfigMap.
// An attempt that seemed to fail may have succeeded, which the next one then finds.
func awaitConfigMap(t *testing.T, c clitest.CLI, through, name string) {
	t.Helper()
	awaitSuccess(t, c.With(configMapNamed(name)), "--node="+through, "kubectl", "apply", "--server-side",
		"--validate=false", "-f", "-")
}
