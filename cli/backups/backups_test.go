package backups

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
)

const name = "lab-abcdefgh-20260101T000000Z.backup"

// A node holds one backup, which is called name.
type node struct {
	*nodetest.Node
	file []byte
	age  time.Duration
	// broken makes it fail to list its backups.
	broken bool
}

func (n node) ListBackups(context.Context, *nodev1.ListBackupsRequest) (*nodev1.ListBackupsResponse, error) {
	if n.broken {
		return nil, status.Error(codes.Internal, "its disk fails")
	}
	backup := &nodev1.Backup{Name: name, Time: timestamppb.New(time.Now().Add(-n.age))}
	return &nodev1.ListBackupsResponse{Backups: []*nodev1.Backup{backup}}, nil
}

func (n node) TakeBackup(_ *nodev1.TakeBackupRequest, stream grpc.ServerStreamingServer[nodev1.Chunk]) error {
	return stream.Send(&nodev1.Chunk{Data: n.file})
}

func (n node) FetchBackup(_ *nodev1.FetchBackupRequest, stream grpc.ServerStreamingServer[nodev1.Chunk]) error {
	return stream.Send(&nodev1.Chunk{Data: n.file})
}

func (n node) DeleteBackup(context.Context, *nodev1.DeleteBackupRequest) (*nodev1.DeleteBackupResponse, error) {
	n.Record("delete")
	return &nodev1.DeleteBackupResponse{}, nil
}

func TestAFileGetsItsNameOnlyIfItIsWholeAndIfNewOfThisCluster(t *testing.T) {
	c := nodetest.NewCluster(t)
	own, foreign := c.Backup(), nodetest.NewCluster(t).Backup()
	c.Add(
		node{Node: nodetest.Controller("own"), file: own},
		node{Node: nodetest.Controller("foreign"), file: foreign},
		node{Node: nodetest.Controller("cut-short"), file: own[:len(own)-1]},
	)
	for _, test := range []struct {
		node         string
		fetch, saved bool
	}{
		{node: "own", saved: true},
		{node: "foreign"},
		{node: "foreign", fetch: true, saved: true},
		{node: "cut-short"},
		{node: "cut-short", fetch: true},
	} {
		cluster, path := c.Conn(), filepath.Join(t.TempDir(), "out")
		cluster.Node = test.node
		var err error
		if test.fetch {
			err = Fetch(t.Context(), cluster, Place{}, name, path)
		} else {
			err = Take(t.Context(), cluster, path)
		}
		if _, statErr := os.Stat(path); (err == nil) != test.saved || (statErr == nil) != test.saved {
			t.Errorf("%+v: %v, %v", test, err, statErr)
		}
	}
}

func TestEveryControllerMustListItsBackupsButNoWorker(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(
		node{Node: nodetest.Controller("a")},
		node{Node: nodetest.Worker("former"), age: time.Hour},
		node{Node: nodetest.Worker("w"), broken: true},
	)
	all, err := List(t.Context(), c.Conn(), Place{})
	if err != nil || len(all) != 2 || all[0].Place != "former" || !strings.Contains(c.Said(), "w: its disk fails") {
		t.Errorf("it listed %+v, and said %q: %v", all, c.Said(), err)
	}
	c.Add(node{Node: nodetest.Controller("b"), broken: true})
	all, err = List(t.Context(), c.Conn(), Place{})
	nodetest.WantError(t, err, "b: its disk fails")
	if len(all) != 2 {
		t.Errorf("it listed %+v", all)
	}
}

func TestEveryCopyIsDeletedButOnlyWithConsentAndIfAllNamesExist(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(node{Node: nodetest.Controller("a"), age: time.Hour}, node{Node: nodetest.Controller("b")})
	unasked := c.Conn()
	unasked.UI.Yes = false
	nodetest.WantError(t, Delete(t.Context(), unasked, Place{}, []string{name}), "pass --yes")
	nodetest.WantError(t, Delete(t.Context(), c.Conn(), Place{}, []string{name, "typo"}), `there is no backup "typo"`)
	c.WantEvents()
	nodetest.Must(t, Delete(t.Context(), c.Conn(), Place{}, []string{name}))
	c.WantEvents("a: delete", "b: delete")
}

func TestAStrayServesItsBackupsAndDeletesNone(t *testing.T) {
	c := nodetest.NewCluster(t)
	stray := node{Node: nodetest.Controller("a")}
	c.Add(stray)
	stray.Edit(func(s *nodev1.StatusResponse) { s.Name = "" })
	nodetest.Must(t, c.Home.Edit(func(known *state.Cluster) { known.Secret = "the node has lost it" }))
	place := Place{Address: stray.Address().NodeAPI, Fingerprint: client.Fingerprint(stray.Certificate)}
	if all, err := List(t.Context(), c.Conn(), place); len(all) != 1 || err != nil {
		t.Errorf("it listed %+v: %v", all, err)
	}
	nodetest.WantError(t, Delete(t.Context(), c.Conn(), place, []string{name}), "there is no backup")
	c.WantEvents()
}
