package harness_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/cmd/keelson/home"
	"github.com/keelson-os/keelson/harness"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/localcluster/lan"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

const patience = 3 * time.Minute

var programs harness.Programs

func TestMain(m *testing.M) {
	var err error
	if programs, err = harness.Build(context.Background()); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// node is a running node, with a CLI for it.
type node struct {
	*harness.Node
	clitest.CLI
	api string
}

func newCLI(t testing.TB) clitest.CLI {
	return clitest.CLI{Program: programs.CLI(), Home: t.TempDir(), Patience: patience}
}

// fresh returns a node that has no seed, and the code on its console.
func fresh(t *testing.T, config lan.Config) (n node, code string) {
	t.Helper()
	network, err := lan.New(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	n = node{Node: harness.New(t, programs.Files(), network, 10), CLI: newCLI(t)}
	n.Start()
	n.api = n.Expose(client.Port)
	n.awaitConsole(t, "network is running")
	return n, n.awaitConsole(t, `keelson adopt ADDRESS (\S+)\n`)[1]
}

func (n node) awaitConsole(t testing.TB, pattern string) (match []string) {
	t.Helper()
	graphtest.Eventually(t, patience, func() error {
		if match = regexp.MustCompile(pattern).FindStringSubmatch(n.Console()); match == nil {
			return fmt.Errorf("the console does not show %s", pattern)
		}
		return nil
	})
	return match
}

// founded returns a node that is a ready cluster.
func founded(t *testing.T) node {
	t.Helper()
	n, code := fresh(t, lan.Config{})
	n.Run(t, "adopt", n.api, code)
	n.forwardAPIServer(t)
	return n
}

// forwardAPIServer tells the CLI its port, which is not the usual one.
func (n node) forwardAPIServer(t *testing.T) {
	cluster, err := home.Home(n.Home).Cluster()
	if err != nil {
		t.Fatal(err)
	}
	cluster.Nodes[0].Kubernetes = n.Expose(layout.APIServerPort)
	if err := home.Home(n.Home).Save(cluster); err != nil {
		t.Fatal(err)
	}
}

func must[T any](t testing.TB) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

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
