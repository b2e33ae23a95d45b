package backups

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/backupset"
	"github.com/keelson-os/keelson/storage/bucket/buckettest"
	"github.com/keelson-os/keelson/storage/escrow"
	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/packs"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

// lost is the name of a volume that cannot be captured.
const lost = "lost"

// A lab is a cluster with a bucket.
type lab struct {
	*nodetest.Cluster
	t      *testing.T
	s3     *buckettest.Service
	place  Place
	header backupfile.Header
}

func newLab(t *testing.T) *lab {
	l := &lab{Cluster: nodetest.NewCluster(t), t: t, s3: buckettest.New(t)}
	l.header = backupfile.Header{
		Cluster:  "lab",
		ID:       "abcd2345",
		Epoch:    "0fgh2345",
		Time:     time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC),
		Owner:    l.Owner(),
		Examined: true,
	}
	settings, err := json.Marshal(l.s3.Settings)
	nodetest.Must(t, err)
	const text = "apiVersion: keelson/v1\nkind: Cluster\nname: lab\nbackups: {s3: %s}\n"
	l.place.ConfigFile = l.write(fmt.Appendf(nil, text, settings))
	return l
}

func (l *lab) write(content []byte) string {
	path := filepath.Join(l.t.TempDir(), "file")
	nodetest.Must(l.t, os.WriteFile(path, content, 0o600))
	return path
}

func (l *lab) open(content []byte) *os.File {
	f, err := os.Open(l.write(content))
	nodetest.Must(l.t, err)
	l.t.Cleanup(func() { f.Close() })
	return f
}

// state returns the state of a backup that is an hour newer than the last.
func (l *lab) state() []byte {
	l.header.Time = l.header.Time.Add(time.Hour)
	settings := &config.File{}
	settings.Cluster.Backups.S3 = &l.s3.Settings
	contents, err := backup.ContentsFormat.Encode(backup.Contents{Config: settings})
	nodetest.Must(l.t, err)
	var out bytes.Buffer
	snapshot := sha256.Sum256(nil)
	_, err = backupfile.Write(&out, l.header, l.CA, contents, bytes.NewReader(snapshot[:]))
	nodetest.Must(l.t, err)
	return out.Bytes()
}

type sink struct {
	to     backupset.Destination
	volume string
}

func (s sink) Put(ctx context.Context, pack []byte) error {
	_, err := s.to.PutPack(ctx, s.volume, pack)
	return err
}

// capture stores a volume of the claim shop/NAME, with one file that holds its name.
func (l *lab) capture(to backupset.Destination, name string) backupset.Volume {
	v := backupset.Volume{Name: name, Details: backupset.Details{Namespace: "shop", Claim: name, Node: "w"}}
	if name == lost {
		v.Error = "w is not connected"
		return v
	}
	t := l.t
	recipient, err := escrow.Recipient(l.header.Owner.RecoveryEncryption)
	nodetest.Must(t, err)
	w, err := packs.OpenWriter(t.TempDir(), packs.Options{Recipient: recipient, Sink: sink{to: to, volume: name}})
	nodetest.Must(t, err)
	defer w.Close()
	ref, err := w.Put(t.Context(), []byte(name))
	nodetest.Must(t, err)
	c := catalog.NewWriter(t.Context(), w)
	nodetest.Must(t, c.Entry(filetree.Entry{Kind: filetree.Directory}))
	nodetest.Must(t, c.Entry(filetree.Entry{Path: "data", Kind: filetree.Regular, Size: int64(len(name))}))
	nodetest.Must(t, c.Extent(0, ref))
	snapshot, err := c.Finish()
	nodetest.Must(t, err)
	v.Root, v.Packs = snapshot.Root, snapshot.Packs
	return v
}

func (l *lab) finish(to backupset.Destination, volumes []string) {
	m := backupset.Manifest{OptedOut: []string{"shop/cache"}}
	for _, name := range volumes {
		m.Volumes = append(m.Volumes, l.capture(to, name))
	}
	nodetest.Must(l.t, to.Finish(l.t.Context(), m, l.CA))
}

// begin uploads a state, and returns its name.
func (l *lab) begin() (*backupset.Upload, string) {
	state := l.state()
	l.s3.Set(l.header.Name(), state)
	u, err := backupset.NewUpload(l.s3.Bucket, l.open(state))
	nodetest.Must(l.t, err)
	return u, l.header.Name()
}

// upload puts a whole backup into the bucket, and returns its name.
func (l *lab) upload(volumes ...string) string {
	u, name := l.begin()
	l.finish(u, volumes)
	return name
}

// file returns a backup's file with volumes.
func (l *lab) file(volumes ...string) []byte {
	var out bytes.Buffer
	f, err := backupset.NewFile(&out, l.open(l.state()))
	nodetest.Must(l.t, err)
	l.finish(f, volumes)
	return out.Bytes()
}

// packOf returns the name of a volume's first pack in the bucket, or "".
func (l *lab) packOf(volume string) string {
	for _, name := range l.s3.Names() {
		if strings.Contains(name, "/"+volume+"/") {
			return name
		}
	}
	return ""
}

func (l *lab) source(backup, bucketConfig string) Source {
	return Source{Backup: backup, BucketConfig: bucketConfig, RecoveryKeyFile: l.Home.RecoveryFile()}
}

// verify returns the rows of [Verify] as "CLAIM=RESULT".
func (l *lab) verify(from Source) (string, error) {
	rows, err := Verify(l.t.Context(), l.Conn(), from)
	var results []string
	for _, row := range rows {
		results = append(results, row.Claim+"="+string(row.Result))
	}
	return strings.Join(results, " "), err
}

func (l *lab) wantSaid(part string) {
	l.t.Helper()
	if !strings.Contains(l.Said(), part) {
		l.t.Errorf("it said %q, and not %q", l.Said(), part)
	}
}
