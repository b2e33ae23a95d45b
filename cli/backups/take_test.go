package backups

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/cli/nodetest"
)

// A taker is a controller that backs up volumes. Its state alone is in node.file.
type taker struct {
	node
	whole    []byte
	summary  *nodev1.BackupSummary
	err      error
	warnings []*nodev1.Condition
}

func (n taker) TakeWholeBackup(
	_ *nodev1.TakeWholeBackupRequest, stream grpc.ServerStreamingServer[nodev1.TakeWholeBackupResponse],
) error {
	var parts []*nodev1.TakeWholeBackupResponse
	for chunk := range slices.Chunk(n.whole, 1000) {
		parts = append(parts,
			&nodev1.TakeWholeBackupResponse{Part: &nodev1.TakeWholeBackupResponse_Chunk{Chunk: chunk}},
			&nodev1.TakeWholeBackupResponse{Part: &nodev1.TakeWholeBackupResponse_Progress{}})
	}
	if n.summary != nil {
		parts = append(parts,
			&nodev1.TakeWholeBackupResponse{Part: &nodev1.TakeWholeBackupResponse_Summary{Summary: n.summary}})
	}
	for _, part := range parts {
		if err := stream.Send(part); err != nil {
			return err
		}
	}
	return n.err
}

// take runs [Take] over an older backup, and returns whether the file then holds what the controller has sent.
func (l *lab) take(n taker) (saved bool, err error) {
	older := l.Backup()
	path := l.write(older)
	n.Node = nodetest.Controller("a")
	l.Add(n)
	n.Edit(func(s *nodev1.StatusResponse) { s.WarningDetails = n.warnings })
	err = Take(l.t.Context(), l.Conn(), path)
	got, readErr := os.ReadFile(path)
	nodetest.Must(l.t, readErr)
	if others, _ := os.ReadDir(filepath.Dir(path)); len(others) != 1 {
		l.t.Errorf("it has left %v", others)
	}
	if !bytes.Equal(got, n.whole) && !bytes.Equal(got, older) {
		l.t.Error("the file is neither the old one nor the new")
	}
	return bytes.Equal(got, n.whole), err
}

func summaryOf(volumes ...*nodev1.BackupVolume) *nodev1.BackupSummary {
	return &nodev1.BackupSummary{Volumes: volumes, OptedOut: []string{"shop/cache"}}
}

func TestABackupIsSavedWithItsVolumes(t *testing.T) {
	l := newLab(t)
	saved, err := l.take(taker{whole: l.file("db", "web"), summary: summaryOf(
		&nodev1.BackupVolume{Name: "db", Claim: "shop/db", Paused: durationpb.New(time.Second / 4)},
		&nodev1.BackupVolume{Name: "web", Claim: "shop/web", Paused: durationpb.New(time.Millisecond)},
	)})
	if !saved || err != nil {
		t.Errorf("saved is %v: %v", saved, err)
	}
	l.wantSaid("It holds 2 volumes")
	l.wantSaid("--authority " + token.Hash(l.CA.Certificate)[:minSignerHash] + ".")
	l.wantSaid("250ms, of the pods of shop/db")
	l.wantSaid("opted out of backups: shop/cache")
}

func TestAPartialBackupIsSavedAndNamesWhatItLacks(t *testing.T) {
	for says, volume := range map[string]*nodev1.BackupVolume{
		`shop/lost (lost): w is down\nforged line`: {Name: lost, Claim: "shop/lost", Error: "w is down\nforged line"},
		"shop/lost (lost): it is not in the file":  {Name: lost, Claim: "shop/lost"},
		"lost: it was not captured":                {Name: "db", Claim: "shop/db"},
		"shop/web (web): it is not in the file":    {Name: "web", Claim: "shop/web"},
	} {
		l := newLab(t)
		saved, err := l.take(taker{whole: l.file("db", lost), summary: summaryOf(volume)})
		nodetest.WantError(t, err, says)
		if !saved || reason.Of(err) != reason.BackupLacksVolumes {
			t.Errorf("saved is %v: %v", saved, err)
		}
		if said := l.Said(); strings.Contains(said, "is verified") || !strings.Contains(said, "is partial") {
			t.Errorf("it said %q", said)
		}
	}
}

func TestABackupThatIsNotWholeReplacesNothing(t *testing.T) {
	for says, spoil := range map[string]func(*lab, *taker){
		"is damaged": func(_ *lab, n *taker) {
			n.whole[bytes.LastIndex(n.whole, []byte("age-encryption.org"))] ^= 1
		},
		"truncated": func(_ *lab, n *taker) {
			n.whole, _, _ = bytes.Cut(n.whole, []byte("keelson-backup-volumes"))
		},
		"its last bytes":             func(_ *lab, n *taker) { n.whole = n.whole[:len(n.whole)-10] },
		"not signed by this cluster": func(l *lab, n *taker) { n.whole = newLab(l.t).file("db") },
		"without saying":             func(_ *lab, n *taker) { n.summary = nil },
		"a: it shuts down": func(_ *lab, n *taker) {
			n.summary, n.err = nil, status.Error(codes.Aborted, "it shuts down")
		},
	} {
		l := newLab(t)
		n := taker{whole: l.file("db"), summary: summaryOf()}
		spoil(l, &n)
		saved, err := l.take(n)
		nodetest.WantError(t, err, says)
		if saved || reason.Of(err) == reason.BackupLacksVolumes {
			t.Errorf("saved is %v: %v", saved, err)
		}
	}
}

func TestTheFirstReleaseGivesItsStateAndTheUserIsTold(t *testing.T) {
	l := newLab(t)
	l.Add(node{Node: nodetest.Controller("a"), file: l.Backup()})
	nodetest.Must(t, Take(t.Context(), l.Conn(), filepath.Join(t.TempDir(), "out")))
	l.wantSaid("cannot back up volumes")
}

func TestTheStateAloneIsTakenWithoutAskingForVolumes(t *testing.T) {
	l := newLab(t)
	l.Add(taker{node: node{Node: nodetest.Controller("a"), file: l.Backup()}, err: status.Error(codes.Internal, "no")})
	nodetest.Must(t, TakeState(t.Context(), l.Conn(), filepath.Join(t.TempDir(), "out")))
	l.wantSaid("--authority " + token.Hash(l.CA.Certificate)[:minSignerHash] + ".")
}

func TestProgressSaysWhatABackupWaitsFor(t *testing.T) {
	p := &nodev1.BackupProgress{Volumes: 3, VolumesDone: 1, Files: 20, ReadBytes: 3 << 20, WaitingNodes: []string{"w"}}
	const want = "1 of 3 volumes done: 20 files and 3MiB read, 1KiB saved; waiting for another backup on w"
	if got := describeProgress(p, 1024); got != want {
		t.Errorf("got %q", got)
	}
}

func TestABackupRepeatsTheWarningOfAMistypedAnnotationAndNoOther(t *testing.T) {
	l := newLab(t)
	_, err := l.take(taker{whole: l.file("db"), summary: summaryOf(), warnings: []*nodev1.Condition{
		{Reason: string(reason.VolumesNotBackedUp), Message: "there is no bucket"},
		{Reason: string(reason.BackupAnnotationIgnored), Message: "shop/db has a typo"},
	}})
	nodetest.Must(t, err)
	l.wantSaid("Warning: shop/db has a typo.")
	if strings.Contains(l.Said(), "no bucket") {
		t.Errorf("it said %q", l.Said())
	}
}
