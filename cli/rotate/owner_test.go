package rotate

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/imagetest"
)

// A keyCluster is some nodes that all hear of a new key at once.
type keyCluster struct {
	*nodetest.Cluster
	nodes []*keyNode
}

type keyNode struct {
	*nodetest.Node
	cluster *keyCluster

	mu sync.Mutex
	// failures holds the error of the next call of each name.
	failures map[string]error
	// loader is its one boot file. It counts as stale until the node gets new boot keys.
	loader []byte
}

func newKeyCluster(t *testing.T, names ...string) *keyCluster {
	c := &keyCluster{Cluster: nodetest.NewCluster(t)}
	owner := c.Owner()
	key, err := c.Home.ImageKey()
	nodetest.Must(t, err)
	loader, err := key.Sign(imagetest.Program(t))
	nodetest.Must(t, err)
	for _, name := range names {
		n := &keyNode{Node: nodetest.Controller(name), cluster: c, failures: map[string]error{}, loader: loader}
		n.Edit(func(s *nodev1.StatusResponse) {
			s.OwnerKeys = &nodev1.OwnerKeys{Image: owner.Image, RecoverySigning: owner.RecoverySigning}
			s.Protection = &nodev1.Protection{}
		})
		c.nodes = append(c.nodes, n)
		c.Add(n)
	}
	return c
}

func (c *keyCluster) editAll(change func(*nodev1.StatusResponse)) {
	for _, n := range c.nodes {
		n.Edit(change)
	}
}

func (n *keyNode) failOnce(call string, code codes.Code) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.failures[call] = status.Error(code, "it has failed")
}

func (n *keyNode) takeFailure(call string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	defer delete(n.failures, call)
	return n.failures[call]
}

func (n *keyNode) setLoader(program []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.loader = program
}

func (n *keyNode) staleLoader() []byte {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.loader
}

func (n *keyNode) ReplaceImageKey(
	_ context.Context, r *nodev1.ReplaceImageKeyRequest,
) (*nodev1.ReplaceImageKeyResponse, error) {
	if err := n.takeFailure("ReplaceImageKey"); err != nil {
		return nil, err
	}
	n.cluster.editAll(func(s *nodev1.StatusResponse) {
		if keys := s.GetOwnerKeys(); !bytes.Equal(keys.GetImage(), r.GetPublicKey()) {
			keys.FormerImages = append(keys.FormerImages, keys.GetImage())
			keys.Image = r.GetPublicKey()
		}
	})
	return &nodev1.ReplaceImageKeyResponse{}, nil
}

func (n *keyNode) GetBootKeys(context.Context, *nodev1.GetBootKeysRequest) (*nodev1.GetBootKeysResponse, error) {
	if n.staleLoader() == nil {
		return &nodev1.GetBootKeysResponse{}, nil
	}
	return &nodev1.GetBootKeysResponse{StaleFiles: []string{"loader"}}, nil
}

func (n *keyNode) ReadBootFile(_ *nodev1.ReadBootFileRequest, stream grpc.ServerStreamingServer[nodev1.Chunk]) error {
	return stream.Send(&nodev1.Chunk{Data: n.staleLoader()})
}

func (n *keyNode) ReplaceBootKeys(
	context.Context, *nodev1.ReplaceBootKeysRequest,
) (*nodev1.ReplaceBootKeysResponse, error) {
	if err := n.takeFailure("ReplaceBootKeys"); err != nil {
		return nil, err
	}
	n.Record("new boot keys")
	n.setLoader(nil)
	return &nodev1.ReplaceBootKeysResponse{}, nil
}

// ReplaceRecoveryKey fails only after it has taken the key, as if its answer were lost.
func (n *keyNode) ReplaceRecoveryKey(
	_ context.Context, r *nodev1.ReplaceRecoveryKeyRequest,
) (*nodev1.ReplaceRecoveryKeyResponse, error) {
	if !bytes.Equal(n.Current().GetOwnerKeys().GetRecoverySigning(), r.GetSigning()) {
		n.cluster.Record("new recovery key")
	}
	n.cluster.editAll(func(s *nodev1.StatusResponse) {
		s.OwnerKeys.RecoverySigning, s.Rotation = r.GetSigning(), &nodev1.Rotation{Step: 3}
	})
	return &nodev1.ReplaceRecoveryKeyResponse{Step: 1}, n.takeFailure("ReplaceRecoveryKey")
}

func (n *keyNode) ListUsers(context.Context, *nodev1.ListUsersRequest) (*nodev1.ListUsersResponse, error) {
	return &nodev1.ListUsersResponse{}, nil
}

// wantOneNewImageKey checks that the cluster and the home have the same key, and that there has been only one other.
func (c *keyCluster) wantOneNewImageKey(t *testing.T) {
	t.Helper()
	keys := c.nodes[0].Current().GetOwnerKeys()
	if len(keys.GetFormerImages()) != 1 || !bytes.Equal(keys.GetImage(), c.Owner().Image) {
		t.Errorf("the cluster has %d former keys, or another than the home", len(keys.GetFormerImages()))
	}
}

func TestAFailedNodeEndsTheRunAndTheNextRunMakesNoFurtherKey(t *testing.T) {
	c := newKeyCluster(t, "a", "b")
	c.nodes[0].failOnce("ReplaceBootKeys", codes.Internal)
	nodetest.WantError(t, ImageKey(t.Context(), c.Conn(), ImageKeyOptions{}), "no further node was touched")
	c.WantEvents()
	nodetest.Must(t, ImageKey(t.Context(), c.Conn(), ImageKeyOptions{}))
	c.WantEvents("a: new boot keys", "b: new boot keys")
	c.wantOneNewImageKey(t)
}

func TestANodeThatHasChangedNothingIsPassedOverAndNamed(t *testing.T) {
	c := newKeyCluster(t, "a", "b")
	c.nodes[0].failOnce("ReplaceBootKeys", codes.Aborted)
	err := ImageKey(t.Context(), c.Conn(), ImageKeyOptions{})
	nodetest.WantError(t, err, "a: it has failed\nthe old key may still start these machines")
	c.WantEvents("b: new boot keys")

	// Even a home that knows of no unfinished rotation only catches that node up.
	nodetest.Must(t, c.Home.EndImageRotation())
	nodetest.Must(t, ImageKey(t.Context(), c.Conn(), ImageKeyOptions{}))
	c.WantEvents("b: new boot keys", "a: new boot keys")
	c.wantOneNewImageKey(t)
}

func TestOnlyWhatAFormerKeyHasSignedIsSignedAgain(t *testing.T) {
	c := newKeyCluster(t, "a")
	foreign, err := imagetest.Key(t).Sign(imagetest.Program(t))
	nodetest.Must(t, err)
	c.nodes[0].setLoader(foreign)
	nodetest.WantError(t, ImageKey(t.Context(), c.Conn(), ImageKeyOptions{}), "no image key of the cluster has signed")
	c.WantEvents()
}

func TestAKeyIsKeptForResumingUnlessTheClusterHasRefusedIt(t *testing.T) {
	for code, wantKept := range map[codes.Code]bool{codes.Unavailable: true, codes.PermissionDenied: false} {
		c := newKeyCluster(t, "a")
		old := c.Owner().Image
		c.nodes[0].failOnce("ReplaceImageKey", code)
		nodetest.WantError(t, ImageKey(t.Context(), c.Conn(), ImageKeyOptions{}), "it has failed")
		if _, _, err := c.Home.NextImageKey(); errors.Is(err, fs.ErrNotExist) == wantKept {
			t.Errorf("after %s: %v", code, err)
		}
		if !bytes.Equal(c.Owner().Image, old) {
			t.Errorf("after %s the home has a key that the cluster lacks", code)
		}
	}
}

func TestAClusterWithANodeOfTheFirstReleaseKeepsItsKeys(t *testing.T) {
	c := newKeyCluster(t, "a")
	c.Add(nodetest.Worker("old"))
	nodetest.WantError(t, ImageKey(t.Context(), c.Conn(), ImageKeyOptions{}), "old runs a release whose keys cannot")
}

func TestALostAnswerLeadsToNoThirdRecoveryKey(t *testing.T) {
	c := newKeyCluster(t, "a")
	o := RecoveryKeyOptions{CAOptions: CAOptions{Timeout: time.Minute}, KeyFile: c.Home.RecoveryFile()}
	old, err := os.ReadFile(o.KeyFile)
	nodetest.Must(t, err)
	c.nodes[0].failOnce("ReplaceRecoveryKey", codes.Unavailable)
	nodetest.WantError(t, RecoveryKey(t.Context(), c.Conn(), io.Discard, o), "it has failed")

	o.NoWait = true
	nodetest.Must(t, RecoveryKey(t.Context(), c.Conn(), io.Discard, o))
	o.NoWait = false
	nodetest.Must(t, RecoveryKey(t.Context(), c.Conn(), io.Discard, o))
	c.WantEvents("new recovery key")
	if !bytes.Equal(c.Owner().RecoverySigning, c.nodes[0].Current().GetOwnerKeys().GetRecoverySigning()) {
		t.Error("the home has another key than the cluster")
	}
	_, rest, _ := strings.Cut(c.Said(), "The old one is in ")
	path, _, _ := strings.Cut(rest, ". Keep")
	if kept, err := os.ReadFile(path); !bytes.Equal(kept, old) {
		t.Errorf("the old key is not in %q: %v", path, err)
	}
}

func TestAnotherClustersRecoveryKeyChangesNothing(t *testing.T) {
	c, other := newKeyCluster(t, "a"), nodetest.NewCluster(t)
	other.Owner()
	err := RecoveryKey(t.Context(), c.Conn(), io.Discard, RecoveryKeyOptions{KeyFile: other.Home.RecoveryFile()})
	nodetest.WantError(t, err, "is not the cluster's recovery key")
	c.WantEvents()
}

func TestTheOldRecoveryKeyMayOpenEveryNodeThatHasNotSaidOtherwise(t *testing.T) {
	node := func(name, key string, passphraseDue bool) conn.Answer {
		return conn.Answer{Node: state.Node{Name: name}, Status: &nodev1.StatusResponse{
			OwnerKeys:  &nodev1.OwnerKeys{RecoverySigning: []byte(key)},
			Protection: &nodev1.Protection{PassphraseDue: passphraseDue},
		}}
	}
	done, silent := node("done", "new", false), conn.Answer{Node: state.Node{Name: "silent"}}
	found := survey{
		controller: done.Status,
		nodes:      []conn.Answer{done, node("unaware", "old", false), node("busy", "new", true), silent},
	}
	if got := found.withOldPassphrase(); !slices.Equal(got, []string{"unaware", "busy", "silent"}) {
		t.Errorf("got %q", got)
	}
}

func TestFinishingAnOldRotationDoesNotPassForANewOne(t *testing.T) {
	hourAgo, monthAgo := time.Now().Add(-time.Hour), time.Now().AddDate(0, -1, 0)
	for _, test := range []struct {
		began           time.Time
		meantNew, fails bool
	}{
		{meantNew: true},
		{began: hourAgo},
		{began: hourAgo, meantNew: true, fails: true},
		{began: monthAgo, fails: true},
	} {
		if err := checkResumed(test.began, test.meantNew); (err != nil) != test.fails {
			t.Errorf("%+v: %v", test, err)
		}
	}
}
