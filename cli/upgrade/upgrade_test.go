package upgrade

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/update"
)

// A node takes signed updates, and ends each trial at once. Like the first release, it sends no reason codes.
type node struct {
	*nodetest.Node
	// failure, if set, is why its trials fail.
	failure string
	// backup, if set, is what it streams in place of keeping a backup, as the first release does.
	backup []byte
	// diskFull makes it fail to keep a backup.
	diskFull bool
	// settings follow the head of the Cluster document that it serves. With noConfig it serves none.
	settings string
	noConfig bool
}

func newNode(n *nodetest.Node) *node {
	n.Edit(func(s *nodev1.StatusResponse) {
		old := &nodev1.Slot{Version: "old", Root: "old", KubernetesVersion: "v1.37.1", Stored: release.Stored}
		s.Version, s.Slots = "old", &nodev1.Slots{Running: old}
	})
	return &node{Node: n}
}

func (n *node) Update(stream grpc.ClientStreamingServer[nodev1.Chunk, nodev1.UpdateResponse]) error {
	var file bytes.Buffer
	for {
		chunk, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		file.Write(chunk.GetData())
	}
	u, err := update.Open(&file)
	if err != nil || !u.Signed() {
		return status.Error(codes.InvalidArgument, "it is not a signed update")
	}
	n.Record("update")
	n.Edit(func(s *nodev1.StatusResponse) {
		s.Slots.Idle = &nodev1.Slot{
			Version:           u.Version,
			Root:              u.Root.String(),
			KubernetesVersion: u.KubernetesVersion,
			Stored:            int32(u.Stored),
			KernelArguments:   u.Arguments,
		}
	})
	return stream.SendAndClose(&nodev1.UpdateResponse{})
}

func (n *node) TrySlot(_ context.Context, r *nodev1.TrySlotRequest) (*nodev1.TrySlotResponse, error) {
	n.Record("try " + r.GetVersion())
	n.NewBoot()
	n.Edit(func(s *nodev1.StatusResponse) {
		s.Slots.Failure = n.failure
		if n.failure == "" {
			s.Slots = &nodev1.Slots{Running: s.Slots.Idle, Idle: s.Slots.Running, IdleRanBefore: !r.GetBack()}
			s.Version = r.GetVersion()
		}
	})
	return &nodev1.TrySlotResponse{}, nil
}

func (n *node) GetConfig(context.Context, *nodev1.GetConfigRequest) (*nodev1.GetConfigResponse, error) {
	if n.noConfig {
		return nil, status.Error(codes.FailedPrecondition, "there is no quorum")
	}
	return &nodev1.GetConfigResponse{Text: "apiVersion: keelson/v1\nkind: Cluster\n" + n.settings}, nil
}

func (n *node) ListBackups(context.Context, *nodev1.ListBackupsRequest) (*nodev1.ListBackupsResponse, error) {
	return &nodev1.ListBackupsResponse{Keeps: n.backup == nil}, nil
}

func (n *node) Snapshot(context.Context, *nodev1.SnapshotRequest) (*nodev1.SnapshotResponse, error) {
	if n.diskFull {
		return nil, status.Error(codes.ResourceExhausted, "the disk is full")
	}
	n.Record("backup")
	return &nodev1.SnapshotResponse{}, nil
}

func (n *node) TakeBackup(_ *nodev1.TakeBackupRequest, stream grpc.ServerStreamingServer[nodev1.Chunk]) error {
	return stream.Send(&nodev1.Chunk{Data: n.backup})
}

// newCluster returns a cluster whose home has the image key, and the path of an unsigned update to the version "tiny".
func newCluster(t *testing.T) (c *nodetest.Cluster, path string, o Options) {
	c = nodetest.NewCluster(t)
	c.Owner()
	var file bytes.Buffer
	kernel, root := imagetest.Parts(t)
	nodetest.Must(t, update.Write(&file, update.Header{Release: imagetest.Release()}, kernel, root, nil))
	path = filepath.Join(t.TempDir(), "tiny.update")
	nodetest.Must(t, os.WriteFile(path, file.Bytes(), 0o600))
	o.Drain = func(_ context.Context, node, _ string) error {
		c.Record(node + ": drain")
		return nil
	}
	return c, path, o
}

func TestAnUpgradeResumesWithoutASecondBackupAndARollbackGoesInReverse(t *testing.T) {
	c, path, o := newCluster(t)
	c.Add(newNode(nodetest.Controller("a")), newNode(nodetest.Worker("w")))
	onlyA := c.Conn()
	onlyA.Node = "a"
	nodetest.Must(t, Run(t.Context(), onlyA, path, o))
	nodetest.Must(t, Run(t.Context(), c.Conn(), path, o))
	nodetest.Must(t, Run(t.Context(), c.Conn(), path, o))
	nodetest.Must(t, Rollback(t.Context(), c.Conn(), o))
	c.WantEvents(
		"a: backup", "a: update", "a: drain", "a: try tiny",
		"w: update", "w: drain", "w: try tiny",
		"w: drain", "w: try old", "a: drain", "a: try old",
	)
	if !strings.Contains(c.Said(), "Done: 0 of 2 nodes were updated to tiny.") {
		t.Errorf("it said: %s", c.Said())
	}
}

func TestANodeThatGoesBackStopsTheUpgrade(t *testing.T) {
	c, path, o := newCluster(t)
	a := newNode(nodetest.Controller("a"))
	a.failure = "the kubelet did not start"
	c.Add(a, newNode(nodetest.Worker("w")))
	err := Run(t.Context(), c.Conn(), path, o)
	nodetest.WantError(t, err, "a: it is back on old, and no further node was touched; the kubelet did not start")
	if reason.Of(err) != reason.VersionNotKept {
		t.Errorf("the code is %q", reason.Of(err))
	}
	c.WantEvents("a: backup", "a: update", "a: drain", "a: try tiny")
}

func TestTheFirstReleaseIsBackedUpToTheHome(t *testing.T) {
	c, path, o := newCluster(t)
	a := newNode(nodetest.Controller("a"))
	a.backup = c.Backup()
	c.Add(a)
	nodetest.Must(t, Run(t.Context(), c.Conn(), path, o))
	c.WantEvents("a: update", "a: try tiny")
	if saved, _ := filepath.Glob(c.Home.Path("backups/before-upgrade-*.backup")); len(saved) != 1 {
		t.Errorf("the home has the backups %q", saved)
	}
}

func TestOnlyForceUpgradesWithoutABackupOrWithANodeThatIsNotReady(t *testing.T) {
	c, path, o := newCluster(t)
	a := newNode(nodetest.Controller("a"))
	a.diskFull = true
	c.Add(a)
	nodetest.WantError(t, Run(t.Context(), c.Conn(), path, o), "take a backup: a: the disk is full; --force")
	c.WantEvents()
	a.Edit(func(s *nodev1.StatusResponse) { s.Ready = false })
	o.Force = true
	nodetest.Must(t, Run(t.Context(), c.Conn(), path, o))
	c.WantEvents("a: update", "a: try tiny")
}

// interruptor ends a context at the first progress message.
type interruptor func()

func (i interruptor) Write(data []byte) (int, error) {
	i()
	return len(data), nil
}

func TestNotEvenForceRestartsANodeWhileAnotherIsOnTrial(t *testing.T) {
	c := nodetest.NewCluster(t)
	a := newNode(nodetest.Controller("a"))
	a.Edit(func(s *nodev1.StatusResponse) { s.Slots.OnTrial = true })
	c.Add(a)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cluster := c.Conn()
	cluster.UI.Messages = interruptor(cancel)
	if _, err := survey(ctx, cluster, Options{Force: true}); !errors.Is(err, context.Canceled) {
		t.Errorf("it did not wait: %v", err)
	}
}

func TestWhatCannotWorkIsRefusedBeforeANodeIsTouched(t *testing.T) {
	c, path, o := newCluster(t)
	c.Add(newNode(nodetest.Controller("a")))
	o.Deadline = time.Second
	nodetest.WantError(t, Run(t.Context(), c.Conn(), path, o), "--deadline must be from")
	o.Deadline = 0
	info, err := os.Stat(path)
	nodetest.Must(t, err)
	nodetest.Must(t, os.Truncate(path, info.Size()-2048))
	nodetest.WantError(t, Run(t.Context(), c.Conn(), path, o), path)
	nodetest.Must(t, os.Remove(c.Home.Path("keys/image.pem")))
	nodetest.WantError(t, Run(t.Context(), c.Conn(), path, o), "this home has no image key")
	c.WantEvents()
}

func TestTheWaitForATrialEndsWhenItsUserIsRevoked(t *testing.T) {
	c := nodetest.NewCluster(t)
	a := nodetest.Controller("a")
	c.Add(a)
	a.Revoked.Store(true)
	nodetest.WantError(t, awaitOutcome(t.Context(), c.Conn(), &conn.Session{Node: a.Address()}), "ada is revoked")
}
