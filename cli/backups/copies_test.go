package backups

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
)

// A loneWorker lists the members as a worker does, which is connected to no other worker.
type loneWorker struct{ node }

func (w loneWorker) ListNodes(ctx context.Context, r *nodev1.ListNodesRequest) (*nodev1.ListNodesResponse, error) {
	reply, err := w.node.ListNodes(ctx, r)
	for _, m := range reply.GetMembers() {
		m.Connected = m.GetName() == w.Name
	}
	return reply, err
}

func TestEveryWorkerIsAskedWhileTheControllerIsDead(t *testing.T) {
	c := nodetest.NewCluster(t)
	controller := node{Node: nodetest.Controller("a")}
	c.Add(controller, loneWorker{node{Node: nodetest.Worker("v")}}, loneWorker{node{Node: nodetest.Worker("w")}})
	controller.Stop()
	all, err := List(t.Context(), c.Conn(), Place{})
	if len(all) != 2 || err == nil {
		t.Errorf("it listed %+v: %v", all, err)
	}
}

func TestACopyIsFetchedFromAWorkerThatTheHomeOnlyRemembers(t *testing.T) {
	c := nodetest.NewCluster(t)
	controller, worker := node{Node: nodetest.Controller("a")}, node{Node: nodetest.Worker("w"), file: c.Backup()}
	c.Add(controller, worker)
	controller.Stop()
	nodetest.Must(t, c.Home.Edit(func(known *state.Cluster) { known.Drop("w") }))
	path := filepath.Join(t.TempDir(), "out")
	nodetest.WantError(t, Fetch(t.Context(), c.Conn(), Place{}, name, path), "--at ADDRESS")
	nodetest.Must(t, c.Home.Edit(func(known *state.Cluster) { known.Workers = []state.Node{worker.Address()} }))
	nodetest.Must(t, Fetch(t.Context(), c.Conn(), Place{}, name, path))
}

func TestADamagedCopyIsPassedOver(t *testing.T) {
	c := nodetest.NewCluster(t)
	whole := c.Backup()
	flipped := slices.Clone(whole)
	flipped[len(flipped)/2] ^= 1
	c.Add(
		node{Node: nodetest.Controller("a"), file: slices.Concat(whole, whole), age: 2 * time.Hour},
		node{Node: nodetest.Worker("v"), file: flipped, age: time.Hour},
	)
	path := filepath.Join(t.TempDir(), "out")
	nodetest.WantError(t, Fetch(t.Context(), c.Conn(), Place{}, name, path), "v: ")
	c.Add(node{Node: nodetest.Worker("w"), file: whole})
	nodetest.Must(t, Fetch(t.Context(), c.Conn(), Place{}, name, path))
	if got, err := os.ReadFile(path); !bytes.Equal(got, whole) || !strings.Contains(c.Said(), "the copy on w") {
		t.Errorf("it saved %d bytes of %d, and said %q: %v", len(got), len(whole), c.Said(), err)
	}
}

func TestAnotherBackupIsNotTakenForTheNamedOne(t *testing.T) {
	l := newLab(t)
	l.header.ID, l.header.Epoch, l.header.Time = "abcdefgh", "", l.header.Time.Add(-2*time.Hour)
	older := l.state()
	liar := node{Node: nodetest.Controller("a"), file: older, age: time.Hour}
	l.Add(liar)
	l.s3.Set(name, older)
	const want = `another backup, "lab-abcdefgh-20251231T230000Z.backup"`
	path := filepath.Join(t.TempDir(), "out")
	for _, place := range []Place{{}, {Address: liar.Address().NodeAPI}, l.place} {
		nodetest.WantError(t, Fetch(t.Context(), l.Conn(), place, name, path), want)
	}
	for _, bucketConfig := range []string{"", l.place.ConfigFile} {
		_, err := OpenSet(t.Context(), l.Conn(), l.source(name, bucketConfig))
		nodetest.WantError(t, err, want)
	}

	named := l.state() // Like those of the first release, it has no epoch.
	l.Add(node{Node: nodetest.Worker("w"), file: named})
	nodetest.Must(t, Fetch(t.Context(), l.Conn(), Place{}, name, path))
	if got, err := os.ReadFile(path); !bytes.Equal(got, named) {
		t.Errorf("it saved another copy than the worker's: %v", err)
	}
}
