package backups

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/storage/backupset"
)

func TestVerifyReadsEveryFileFromAFileAndFromABucket(t *testing.T) {
	l := newLab(t)
	want := Verified{Claim: "shop/orders", Volume: "orders", Node: "w", Files: 1, SizeBytes: 6, Result: Sound}
	for _, from := range []Source{
		l.source(l.write(l.file("orders")), ""),
		l.source(l.upload("orders"), l.place.ConfigFile),
	} {
		rows, err := Verify(t.Context(), l.Conn(), from)
		if err != nil || len(rows) != 2 || rows[0] != want || rows[1].Result != OptedOut {
			t.Errorf("%s has %+v: %v", from.Backup, rows, err)
		}
	}
	if got, err := l.verify(l.source(l.write(l.Backup()), "")); got != "" || err != nil {
		t.Errorf("a state alone has %q: %v", got, err)
	}
	l.wantSaid("It holds no volumes.")
}

func TestVerifyTellsAPartialOrUnfinishedBackupFromADamagedOne(t *testing.T) {
	l := newLab(t)
	partial := l.source(l.upload("db", lost, "web"), l.place.ConfigFile)
	_, unfinished := l.begin()
	_, unfinishedErr := l.verify(l.source(unfinished, l.place.ConfigFile))
	_, partialErr := l.verify(partial)
	nodetest.WantError(t, unfinishedErr, "unfinished")
	nodetest.WantError(t, partialErr, "shop/lost (lost): w is not connected")
	if reason.Of(unfinishedErr) != reason.BackupLacksVolumes || reason.Of(partialErr) != reason.BackupLacksVolumes {
		t.Errorf("the codes are %q and %q", reason.Of(unfinishedErr), reason.Of(partialErr))
	}

	pack := l.packOf("db")
	changed := l.s3.Get(pack)
	changed[len(changed)/2] ^= 1
	for says, content := range map[string][]byte{"altered": changed, "cut short": changed[1:], "missing": nil} {
		l.s3.Set(pack, content)
		got, err := l.verify(partial)
		for _, part := range []string{says, "shop/db", path.Base(pack)} {
			nodetest.WantError(t, err, part)
		}
		if says == "altered" {
			nodetest.WantError(t, err, "move it out of the bucket")
		}
		const want = "shop/db=failed shop/lost=not-captured shop/web=verified shop/cache=opted-out"
		if got != want || reason.Of(err) == reason.BackupLacksVolumes {
			t.Errorf("a pack that is %s gives %q, with the code %q", says, got, reason.Of(err))
		}
	}
}

func TestVerifyNeedsNoRightToListAndFindsAMissingPackWithoutIt(t *testing.T) {
	l := newLab(t)
	from := l.source(l.upload("db"), l.place.ConfigFile)
	l.s3.Refuse(func(_, name string) bool { return name == "" })
	_, err := l.verify(from)
	nodetest.Must(t, err)
	l.s3.Set(l.packOf("db"), nil)
	_, err = l.verify(from)
	nodetest.WantError(t, err, "it is missing")
}

func TestVerifyFindsACatalogThatDoesNotFitItsPacks(t *testing.T) {
	l := newLab(t)
	u, name := l.begin()
	v := l.capture(u, "db")
	v.Root = l.capture(u, "other").Root
	nodetest.Must(t, u.Finish(t.Context(), backupset.Manifest{Volumes: []backupset.Volume{v}}, l.CA))
	if got, err := l.verify(l.source(name, l.place.ConfigFile)); got != "shop/db=failed" || err == nil {
		t.Errorf("got %q: %v", got, err)
	}
}

func TestOnlyTheRecoveryKeyAndAKnownSignerOpenABackup(t *testing.T) {
	l, stranger := newLab(t), newLab(t)
	file := l.write(l.file("db"))
	_, err := stranger.verify(stranger.source(file, ""))
	nodetest.WantError(t, err, "another recovery key than the one in "+stranger.Home.RecoveryFile()+"; pass --key")
	from := l.source(file, "")
	_, err = stranger.verify(from)
	nodetest.WantError(t, err, "pass --authority")
	from.SignerHash = token.Hash(stranger.CA.Certificate)
	_, err = stranger.verify(from)
	nodetest.WantError(t, err, "and not by")
	from.SignerHash = strings.ToUpper(token.Hash(l.CA.Certificate)[:minSignerHash])
	_, err = stranger.verify(from)
	nodetest.Must(t, err)
}

// A holder is a node that has a scheduled backup.
type holder struct {
	node
	name string
}

func (h holder) ListBackups(context.Context, *nodev1.ListBackupsRequest) (*nodev1.ListBackupsResponse, error) {
	return &nodev1.ListBackupsResponse{Backups: []*nodev1.Backup{{Name: h.name}}}, nil
}

func TestABackupOnANodeHasItsVolumesInItsOwnBucket(t *testing.T) {
	l := newLab(t)
	older, name := l.upload("db", "web"), l.upload("db")
	l.upload("web")
	l.Add(holder{node: node{Node: nodetest.Controller("a"), file: l.s3.Get(name)}, name: name})
	if got, err := l.verify(l.source(name, "")); got != "shop/db=verified shop/cache=opted-out" || err != nil {
		t.Errorf("got %q: %v", got, err)
	}
	o, err := OpenSet(t.Context(), l.Conn(), l.source(name, ""))
	nodetest.Must(t, err)
	defer o.Close()
	if got, err := o.OlderWith(t.Context(), []string{"web"}); got["web"] != older {
		t.Errorf("got %v: %v", got, err)
	}
	l.s3.Refuse(func(method, _ string) bool { return method == http.MethodGet })
	_, err = l.verify(l.source(name, ""))
	nodetest.WantError(t, err, "pass --s3")
}

func TestAFileOnThisHostGoesBeforeABackupOfTheSameName(t *testing.T) {
	l := newLab(t)
	remote, local := l.Backup(), l.Backup()
	l.Add(node{Node: nodetest.Controller("a"), file: remote})
	t.Chdir(t.TempDir())
	want := func(content []byte) {
		o, err := OpenSet(t.Context(), l.Conn(), l.source(name, ""))
		nodetest.Must(t, err)
		defer o.Close()
		if got, err := io.ReadAll(o.State()); !bytes.Equal(got, content) {
			t.Errorf("it has opened the other one: %v", err)
		}
	}
	want(remote)
	nodetest.Must(t, os.WriteFile(name, local, 0o600))
	want(local)
	_, err := OpenSet(t.Context(), l.Conn(), l.source("typo", ""))
	nodetest.WantError(t, err, "neither a file nor the name of a backup")
}

func TestVerifyFindsAFileWhoseEndHasChanged(t *testing.T) {
	l := newLab(t)
	file := l.file("db", lost)
	altered := slices.Clone(file)
	altered[len(altered)-700] = 1
	for _, content := range [][]byte{file[:len(file)-10], file[:len(file)-1024], altered, append(file, 0)} {
		got, err := l.verify(l.source(l.write(content), ""))
		nodetest.WantError(t, err, "its last bytes")
		if !strings.HasPrefix(got, "shop/db=verified") || reason.Of(err) == reason.BackupLacksVolumes {
			t.Errorf("%d bytes of %d give %q, with the code %q", len(content), len(file), got, reason.Of(err))
		}
	}
}
