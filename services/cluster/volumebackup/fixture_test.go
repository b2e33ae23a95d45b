package volumebackup

import (
	"bytes"
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/backupset"
	"github.com/keelson-os/keelson/storage/bucket"
	"github.com/keelson-os/keelson/storage/escrow"
	"github.com/keelson-os/keelson/storage/packs"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A behaviour is what a node does when it is asked for its volumes.
type behaviour func(context.Context, capturelink.Request, capturelink.Receiver) error

// A lab is a cluster's states and nodes. A volume's node is the first letter of its name, and its claim is shop/NAME.
type lab struct {
	notify.Notifier
	t   *testing.T
	dir string
	ca  *pki.CA
	key age.Identity

	mu       sync.Mutex
	header   backupfile.Header
	uploaded backupfile.Entry
	hurried  int
	found    inventory
	listErr  error
	nodes    map[string]behaviour
	requests map[string][]capturelink.Request
}

func newLab(t *testing.T, volumes ...string) *lab {
	private, err := ecdh.X25519().GenerateKey(rand.Reader)
	check(t, err)
	public, err := x509.MarshalPKIXPublicKey(private.Public())
	check(t, err)
	l := &lab{t: t, dir: t.TempDir(), nodes: map[string]behaviour{}, requests: map[string][]capturelink.Request{}}
	l.key, err = escrow.Identity(private)
	check(t, err)
	l.ca, err = pki.NewCA("node")
	check(t, err)
	l.header = backupfile.Header{
		Cluster: "lab",
		ID:      "abcd2345",
		Epoch:   "0fgh2345",
		Time:    time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC),
		Owner:   seed.Owner{RecoveryEncryption: public},
	}
	for _, name := range volumes {
		details := backupset.Details{Namespace: "shop", Claim: name, Node: name[:1], Machine: "machine-" + name[:1]}
		l.found.volumes = append(l.found.volumes, volume{Volume: backupset.Volume{Name: name, Details: details}})
	}
	return l
}

func (l *lab) cluster() cluster {
	list := membership.List{Members: map[string]*membership.Member{}}
	for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
		list.Members[name] = &membership.Member{Name: name, MachineID: "machine-" + name}
	}
	return cluster{
		members:   func() membership.List { return list },
		inventory: func(context.Context) (inventory, error) { return l.found, l.listErr },
		capture:   l.capture,
	}
}

func (l *lab) capture(ctx context.Context, node string, r capturelink.Request, to capturelink.Receiver) error {
	l.mu.Lock()
	l.requests[node] = append(l.requests[node], r)
	behave := l.nodes[node]
	l.mu.Unlock()
	if behave == nil {
		behave = failing()
	}
	return behave(ctx, r, to)
}

func (l *lab) set(node string, b behaviour) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nodes[node] = b
}

func (l *lab) asked(node string) []capturelink.Request {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.requests[node])
}

// failing is a node that sends a new pack for each volume, except for the named ones.
func failing(names ...string) behaviour {
	return func(ctx context.Context, r capturelink.Request, to capturelink.Receiver) error {
		root := []byte(rand.Text()) // It tells one call's results from another's.
		for _, v := range r.Volumes {
			result := capturelink.Result{Volume: v.Name, Error: "its disk is gone"}
			if !slices.Contains(names, v.Name) {
				pack := []byte(rand.Text())
				if err := to.Pack(ctx, v.Name, pack); err != nil {
					return err
				}
				result = resultWith(v.Name, pack)
				result.Root = root
			}
			if err := to.Result(result); err != nil {
				return err
			}
		}
		return nil
	}
}

func resultWith(volume string, pack []byte) capturelink.Result {
	info := packs.Info{Serial: 1, Sum: sha256.Sum256(pack), Size: int64(len(pack))}
	return capturelink.Result{Volume: volume, Root: []byte("root"), Packs: []packs.Info{info}, Files: 3}
}

// lying is a node that names a pack which it has not sent.
func lying(_ context.Context, r capturelink.Request, to capturelink.Receiver) error {
	return to.Result(resultWith(r.Volumes[0].Name, []byte("never sent")))
}

// newState writes the state of a backup that is an hour newer than the last.
func (l *lab) newState() (backupfile.Entry, []byte) {
	l.header.Time = l.header.Time.Add(time.Hour)
	var out bytes.Buffer
	snapshot := sha256.Sum256(nil)
	_, err := backupfile.Write(&out, l.header, l.ca, []byte("{}"), bytes.NewReader(snapshot[:]))
	check(l.t, err)
	check(l.t, os.WriteFile(filepath.Join(l.dir, l.header.Name()), out.Bytes(), 0o600))
	e, _ := backupfile.Parse(l.header.Name(), int64(out.Len()))
	return e, out.Bytes()
}

func (l *lab) Take(context.Context) (*os.File, backupfile.Header, error) {
	e, _ := l.newState()
	f, err := l.Open(e)
	return f, l.header, err
}

func (l *lab) Open(e backupfile.Entry) (*os.File, error) {
	return os.Open(filepath.Join(l.dir, e.Name))
}

func (l *lab) Signer() (*pki.CA, error) { return l.ca, nil }

func (l *lab) Hurry() { l.hurried++ }

func (l *lab) SetPrelude(backup.Prelude) {}

func (l *lab) LastUploaded() backupfile.Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.uploaded
}

func (l *lab) Surplus(ctx context.Context, b *bucket.Bucket, keep int) ([]backupfile.Entry, error) {
	all, err := b.List(ctx)
	return all[:max(len(all)-keep, 0)], err
}

// unsealed returns a manifest's volumes by name.
func (l *lab) unsealed(m backupset.Manifest) map[string]backupset.Volume {
	l.t.Helper()
	m, err := m.Unseal(l.key)
	check(l.t, err)
	volumes := map[string]backupset.Volume{}
	for _, v := range m.Volumes {
		volumes[v.Name] = v
	}
	return volumes
}
