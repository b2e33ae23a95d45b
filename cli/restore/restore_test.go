package restore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/cli/backups"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/lifecycle"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// A target takes one backup and restarts, unless it has a refusal. It reports no owner's keys and sends no reason
// codes, so it passes for a node of the first release.
type target struct {
	*nodetest.Node
	backup  []byte
	refusal error
}

func (n target) Restore(stream grpc.ClientStreamingServer[nodev1.RestoreRequest, nodev1.RestoreResponse]) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	file := first.GetChunk()
	for err == nil {
		var next *nodev1.RestoreRequest
		next, err = stream.Recv()
		file = append(file, next.GetChunk()...)
	}
	if n.refusal != nil {
		return n.refusal
	}
	if !bytes.Equal(file, n.backup) || first.GetFileKey() == nil || first.GetBootId() != n.Current().GetBootId() {
		return status.Error(codes.InvalidArgument, "the request is not whole")
	}
	n.Record(fmt.Sprintf("restore with %d lists", len(first.GetRevocations())))
	n.NewBoot()
	return stream.SendAndClose(&nodev1.RestoreResponse{})
}

func (n target) ListUsers(context.Context, *nodev1.ListUsersRequest) (*nodev1.ListUsersResponse, error) {
	return &nodev1.ListUsersResponse{Users: []*nodev1.User{{Name: "ada"}}}, nil
}

// newCluster returns a cluster with no nodes, a controller to add to it, and the options that restore its backup.
func newCluster(t *testing.T) (*nodetest.Cluster, target, Options) {
	c := nodetest.NewCluster(t)
	a := target{Node: nodetest.Controller("a"), backup: c.Backup()}
	o := Options{Source: backups.Source{
		Backup:          filepath.Join(t.TempDir(), "lab.backup"),
		RecoveryKeyFile: c.Home.RecoveryFile(),
	}}
	nodetest.Must(t, os.WriteFile(o.Backup, a.backup, 0o600))
	return c, a, o
}

func revoke(t *testing.T, c *nodetest.Cluster, list revocation.List) {
	signed, err := list.SignedBy(c.CA)
	nodetest.Must(t, err)
	document, err := revocation.Format.Encode(signed)
	nodetest.Must(t, err)
	nodetest.Must(t, c.Home.KeepRevocations(document))
}

func TestARestoreSendsTheHomesRevocationsAndSaysWhetherTheyHold(t *testing.T) {
	for want, ownerKeys := range map[string]*nodev1.OwnerKeys{
		"All join tokens have ended":  {},
		"so revoke again the users, ": nil,
	} {
		c, a, o := newCluster(t)
		a.Edit(func(s *nodev1.StatusResponse) { s.OwnerKeys = ownerKeys })
		c.Add(a)
		revoke(t, c, revocation.List{Users: []string{revocation.Digest("bob")}})
		var users strings.Builder
		nodetest.Must(t, FromBackup(t.Context(), c.Conn(), &users, o))
		c.WantEvents("a: restore with 1 lists")
		if !strings.Contains(c.Said(), want) || !strings.Contains(users.String(), "ada") {
			t.Errorf("it said: %s%s", c.Said(), &users)
		}
	}
}

func TestTheFirstReleaseIsNotTakenBackToFormerKeys(t *testing.T) {
	c, a, o := newCluster(t)
	c.Add(a)
	replaced := c.Owner()
	replaced.Serial = 1
	revoke(t, c, revocation.List{Owner: replaced})
	nodetest.WantError(t, FromBackup(t.Context(), c.Conn(), io.Discard, o), "a runs the first release")
	c.WantEvents()
}

func TestNothingIsSentUnlessTheFileTheTargetAndTheUserAreSure(t *testing.T) {
	c, a, o := newCluster(t)
	c.Add(a)
	unasked := c.Conn()
	unasked.UI.Yes = false
	nodetest.WantError(t, FromBackup(t.Context(), unasked, io.Discard, o), "all that a holds now; pass --yes")
	c.Add(target{Node: nodetest.Controller("b")})
	nodetest.WantError(t, FromBackup(t.Context(), c.Conn(), io.Discard, o), "say which controller")
	nodetest.Must(t, os.Truncate(o.Backup, int64(len(a.backup)-1)))
	nodetest.WantError(t, FromBackup(t.Context(), c.Conn(), io.Discard, o), "nothing was changed")
	c.WantEvents()
}

func TestTheHomeTrustsBothClustersOnlyWhileTheOutcomeIsUnknown(t *testing.T) {
	for code, wantUndone := range map[codes.Code]bool{codes.FailedPrecondition: true, codes.Unavailable: false} {
		c, a, o := newCluster(t)
		a.refusal = status.Error(code, "the disk is full")
		c.Add(a)
		before, err := c.Home.Cluster()
		nodetest.Must(t, err)
		nodetest.WantError(t, FromBackup(t.Context(), c.Conn(), io.Discard, o), "full")
		if after, err := c.Home.Cluster(); reflect.DeepEqual(after, before) != wantUndone {
			t.Errorf("after %s the home has %+v: %v", code, after, err)
		}
	}
}

func TestAMachineIsRestoredByItsAddressAndCodeIntoAnEmptyHome(t *testing.T) {
	for _, refusal := range []error{nil, status.Error(codes.FailedPrecondition, "no")} {
		c, a, o := newCluster(t)
		a.Secret, a.refusal = "CODE", refusal
		c.Add(a)
		nodetest.Must(t, c.Home.Forget())
		o.Address, o.Code = a.Address().NodeAPI, a.Secret
		err := FromBackup(t.Context(), c.Conn(), io.Discard, o)
		known, homeErr := c.Home.Cluster()
		if refusal != nil && !errors.Is(homeErr, state.ErrNoCluster) {
			t.Errorf("after a refusal the home has %+v: %v", known, err)
		}
		if refusal == nil && (err != nil || known.Node("a").Secret != "CODE" || known.CAs != string(c.CA.Bundle())) {
			t.Errorf("the home has %+v: %v", known, err)
		}
	}
}

func TestTheHomeRemembersTheCAsThatARestoreHasUndone(t *testing.T) {
	var bundles [2]string
	for i := range bundles {
		ca, err := pki.NewCA("node")
		nodetest.Must(t, err)
		bundles[i] = string(ca.Bundle())
	}
	old, rotated := bundles[0], bundles[1]
	restored, worker := state.Node{Name: "a", NodeAPI: "new"}, state.Node{Name: "w", NodeAPI: "w"}
	before := state.Cluster{
		CAs:   rotated,
		Nodes: []state.Node{worker, {Name: "a", NodeAPI: "old"}, {Name: "replaced", NodeAPI: "new"}},
	}
	during, after := homeStates(before, restored, old)
	nodes := []state.Node{restored, worker}
	if want := (state.Cluster{CAs: rotated + old, Nodes: nodes}); !reflect.DeepEqual(during, want) {
		t.Errorf("during the restore: %+v", during)
	}
	if want := (state.Cluster{CAs: old, Undone: rotated, Nodes: nodes}); !reflect.DeepEqual(after, want) {
		t.Errorf("after it: %+v", after)
	}
}

func TestARestoreIsolatesALocalClusterUnlessTheBackupIsItsOwn(t *testing.T) {
	signer, err := pki.NewCA("node")
	nodetest.Must(t, err)
	remote, withMachine := state.Home(t.TempDir()), state.Home(t.TempDir())
	plan := localcluster.Plan{Name: "controller-1"}
	local, err := localcluster.Create(t.Context(), lifecycle.Dir(withMachine), "", localcluster.Settings{}, plan)
	nodetest.Must(t, err)
	address := local.Machines[0].NodeAPI.String()
	other, own := state.Cluster{Local: true}, state.Cluster{Local: true, CAs: string(signer.Bundle())}
	for name, test := range map[string]struct {
		home                 state.Home
		known                state.Cluster
		address              string
		absent, optOut, want bool
	}{
		"a new local machine":          {home: remote, absent: true, want: true},
		"the same, with the flag off":  {home: remote, absent: true, optOut: true},
		"a new machine elsewhere":      {home: remote, absent: true, address: "192.0.2.9"},
		"a cluster that is not local":  {home: remote},
		"another local cluster":        {home: withMachine, known: other, want: true},
		"the same, with the flag":      {home: withMachine, known: other, optOut: true},
		"the same, by its address":     {home: withMachine, known: other, address: address, want: true},
		"a machine that is not of it":  {home: withMachine, known: other, address: "192.0.2.9"},
		"a local cluster's own backup": {home: withMachine, known: own},
	} {
		r := restore{
			Options: Options{Address: test.address, Isolate: !test.optOut},
			cluster: conn.Cluster{Home: test.home},
			backup:  &backup{signer: signer.Certificate},
		}
		if got := r.mustIsolate(test.known, !test.absent); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestANewHomeBootstrapsForTheBackupsOwnerAndMakesNoRecoveryKey(t *testing.T) {
	owner, home := nodetest.NewCluster(t).Owner(), state.Home(t.TempDir())
	r := restore{cluster: conn.Cluster{Home: home}, backup: &backup{Header: backupfile.Header{Owner: owner}}}
	got, err := r.placeholderOwner()
	nodetest.Must(t, err)
	user, err := home.Admin()
	nodetest.Must(t, err)
	owner.Admin = user.Leaf.RawSubjectPublicKeyInfo
	if !reflect.DeepEqual(*got, owner) {
		t.Error("the cluster is not the owner's, with this home's user as its admin")
	}
	if made, err := os.ReadDir(home.Path("keys")); len(made) != 1 {
		t.Errorf("the home has the keys %v: %v", made, err)
	}
}

func TestTheQuestionForANewLocalMachineIsPlain(t *testing.T) {
	c := nodetest.NewCluster(t)
	r := restore{cluster: c.Conn(), backup: &backup{}}
	r.cluster.UI.Yes = false
	nodetest.WantError(t, r.confirm(t.Context(), "on a new local machine", true),
		"UTC, on a new local machine, and isolates the local cluster; pass --yes")
	if !strings.Contains(c.Said(), "To leave it connected, pass --isolated=false.") {
		t.Errorf("it said: %s", c.Said())
	}
}
