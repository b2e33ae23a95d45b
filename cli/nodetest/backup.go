package nodetest

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// sharedImageKey serves all tests of a process, since an RSA key takes long to make.
var sharedImageKey = sync.OnceValues(func() (signing.Key, error) { return state.NewImageKey("", "") })

// Owner gives the home the owner's keys, unless it has them, and returns their public halves.
func (c *Cluster) Owner() seed.Owner {
	c.t.Helper()
	if _, err := c.Home.ImageKey(); errors.Is(err, fs.ErrNotExist) {
		key, err := sharedImageKey()
		Must(c.t, err)
		Must(c.t, c.Home.SetImageKey(key))
	}
	owner, err := c.Home.Owner()
	Must(c.t, err)
	return owner
}

// Backup returns an empty backup of the cluster "lab", which the node "a" has taken. The home's recovery key opens it.
// Its name is lab-abcdefgh-20260101T000000Z.backup, which has the form of the first release's.
func (c *Cluster) Backup() []byte {
	c.t.Helper()
	var file bytes.Buffer
	taken := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	header := backupfile.Header{Cluster: "lab", ID: "abcdefgh", Node: "a", Time: taken, Owner: c.Owner()}
	snapshot := sha256.Sum256(nil) // etcd ends a snapshot with its hash
	_, err := backupfile.Write(&file, header, c.CA, []byte("{}"), bytes.NewReader(snapshot[:]))
	Must(c.t, err)
	return file.Bytes()
}
