// Package rig sets up what the suites and the benchmark need: local clusters of
// either driver, made from the files of "make build", container images and a registry.
package rig

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/network/splice"
)

// Node is the name of a cluster's first node.
const Node = "controller-1"

// namespacesPatience bounds each wait for machines that run at the host's speed.
const namespacesPatience = 3 * time.Minute

const configuration = `apiVersion: keelson/v1
kind: Cluster
registries:
  ` + Registry + `:
    mirrors: [http://` + Registry + `:5000]
`

// Out returns the path of a result of "make build".
func Out(name string) string {
	dir, _ := os.Getwd()
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "Makefile")); err == nil {
			break
		}
	}
	return filepath.Join(dir, "out", name)
}

// A Cluster is a home for a local cluster.
type Cluster struct {
	clitest.CLI
	Driver localcluster.DriverName
	config string
	// site is the directory that holds a rack's machines as "local". It is empty where the home does.
	site     string
	consoles *consoles
}

// New returns an empty home, whose cluster is deleted when the test ends. Each setting is a field of "kubernetes:".
func New(t testing.TB, driver localcluster.DriverName, settings ...string) Cluster {
	t.Helper()
	// The name is awkward on purpose: too long for a socket's address, and in need of quoting.
	c := Cluster{
		CLI: clitest.CLI{
			Program:  Out("keelson"),
			Home:     filepath.Join(t.TempDir(), "a home, "+strings.Repeat("long", 20)),
			Patience: 10 * time.Minute,
		},
	}
	c.config, c.Driver = filepath.Join(t.TempDir(), "cluster.yaml"), driver
	if driver == localcluster.Namespaces {
		c.Patience = namespacesPatience
	}
	if err := os.WriteFile(
		c.config,
		[]byte(configuration+"kubernetes: {"+strings.Join(settings, ", ")+"}\n"),
		0o644,
	); err != nil {
		t.Fatal(err)
	}
	c.consoles = watchConsoles(c.machines())
	t.Cleanup(func() {
		c.conclude(t)
		if _, err := c.Try(context.WithoutCancel(t.Context()), "down", "--delete", "--yes"); err != nil {
			t.Error(err)
		}
	})
	return c
}

// Add appends lines to the configuration that the cluster will be bootstrapped with.
func (c Cluster) Add(t testing.TB, lines string) {
	t.Helper()
	text, err := os.ReadFile(c.config)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(c.config, append(text, lines...), 0o644); err != nil {
		t.Fatal(err)
	}
}

// Configure applies the configuration that the cluster was bootstrapped with, and more lines.
func (c Cluster) Configure(t testing.TB, lines string) {
	t.Helper()
	c.Run(t, "config", "apply", "--yes", File(t, "cluster.yaml", string(read(t, c.config))+lines))
}

// Mirror has the nodes pull another host's images from [Registry], in place of its own.
func (c Cluster) Mirror(t testing.TB, host string) {
	t.Helper()
	text, err := os.ReadFile(c.config)
	check(t, err, os.WriteFile(c.config, []byte(strings.Replace(string(text), Registry+":\n", host+":\n", 1)), 0o644))
}

// Up returns the arguments that start the cluster.
func (c Cluster) Up(more ...string) []string {
	return append([]string{"up", "--driver", string(c.Driver), "--config", c.config}, more...)
}

// machines returns the directory of the local cluster.
func (c Cluster) machines() string { return filepath.Join(cmp.Or(c.site, c.Home), "local") }

// conclude checks the consoles at a test's end, and says what can be learned of a failure.
func (c Cluster) conclude(t testing.TB) {
	c.consoles.finish(t, Out("failures"))
	if t.Failed() {
		c.explain(t)
	}
}

func (c Cluster) explain(t testing.TB) {
	c.Patience = 30 * time.Second
	ctx := context.WithoutCancel(t.Context())
	last := func(lines []string) string { return strings.Join(lines[max(len(lines)-50, 0):], "\n") }
	show := func(command string) {
		out, err := c.Try(ctx, strings.Fields(command)...)
		t.Logf("keelson %s: %v\n%s", command, err, last(strings.Split(out, "\n")))
	}
	if local, err := localcluster.Open(c.machines(), c.Program); err == nil {
		for _, m := range local.Machines {
			t.Logf("the console of %s:\n%s\n%s", m.Name, last(m.Console().Lines()), m.Complaints())
		}
	}
	show("kubectl get pods,events -A")
	nodes, err := clitest.TryRows[clitest.Status](ctx, c.CLI, "status")
	t.Logf("keelson status: %v\n%+v", err, nodes)
	for _, node := range nodes {
		if node.BootID == "" {
			continue // it does not answer
		}
		commands := []string{"services", "logs consensus", "logs kubernetes", "logs kubelet", "logs containerd"}
		for _, resource := range []string{"cpu", "io", "memory"} { // which one a stalled node lacked
			commands = append(commands, "inspect file /proc/pressure/"+resource)
		}
		for _, command := range commands {
			show("--node " + node.Name + " " + command)
		}
	}
}

// Local returns the machines and their network, for what takes a pair of hands.
func (c Cluster) Local(t testing.TB) *localcluster.Cluster {
	t.Helper()
	local, err := localcluster.Open(c.machines(), c.Program)
	if err != nil {
		t.Fatal(err)
	}
	return local
}

// Machine returns the first node's machine.
func (c Cluster) Machine(t testing.TB) *localcluster.Machine { return c.Named(t, Node) }

// Named returns a node's machine.
func (c Cluster) Named(t testing.TB, name string) *localcluster.Machine {
	t.Helper()
	m, err := c.Local(t).Machine(name)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// Dialer connects to an address and port on the cluster's LAN.
func (c Cluster) Dialer(t testing.TB, address string) func(context.Context) (net.Conn, error) {
	local := c.Local(t)
	return func(ctx context.Context) (net.Conn, error) { return local.Dial(ctx, netip.MustParseAddrPort(address)) }
}

// Forward passes each connection on, until the listener is closed.
func Forward(ctx context.Context, listener net.Listener, dial func(context.Context) (net.Conn, error)) {
	for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
		if far, err := dial(ctx); err == nil {
			go splice.Join(near, far)
		} else {
			near.Close()
		}
	}
}

// Get fetches a URL over a new connection, and returns the body of a 200.
func Get(ctx context.Context, url string) (string, error) { return GetThrough(ctx, nil, url) }

// GetThrough is [Get] with a way to connect, or nil for the usual one.
func GetThrough(ctx context.Context, dial func(context.Context) (net.Conn, error), url string) (string, error) {
	transport := &http.Transport{DisableKeepAlives: true}
	if dial != nil {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := (&http.Client{Timeout: 30 * time.Second, Transport: transport}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("get %s: %s: %s", url, response.Status, body)
	}
	return string(body), err
}
