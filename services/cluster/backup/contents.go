package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"hash"
	"io"
	"math"
	"os"

	"filippo.io/age"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// Contents are what a backup holds beside etcd's data. They are what a controller needs before etcd can start.
type Contents struct {
	Secrets    pki.Secrets     `json:"secrets"`
	MemberList membership.List `json:"roster"`
	Config     *config.File    `json:"config"`
}

// ContentsFormat is the format in which a backup holds them.
var ContentsFormat = atomicfile.Format[Contents]{Name: "keelson-backup-contents", Version: 1}

// writeAndSync writes a backup to a file, and returns a key with which to read it back.
func writeAndSync(
	ctx context.Context, f *os.File, h backupfile.Header, c Contents, snapshot io.Reader,
) (age.Identity, error) {
	key, err := write(guardedWriter{ctx, f}, h, c, snapshot)
	if err != nil {
		return nil, err
	}
	return key, f.Sync()
}

func write(out io.Writer, h backupfile.Header, c Contents, snapshot io.Reader) (age.Identity, error) {
	signer, err := c.Secrets.CA(pki.Node)
	if err != nil {
		return nil, err
	}
	line, err := ContentsFormat.Encode(c)
	if err != nil {
		return nil, err
	}
	return backupfile.Write(out, h, signer, line, snapshot)
}

// readBack decrypts a backup that has just been written, and copies its snapshot out.
func readBack(f *os.File, key age.Identity, snapshot io.Writer) error {
	written, err := backupfile.NewReader(fromStart(f))
	if err != nil {
		return err
	}
	_, err = written.Open(key, snapshot)
	return err
}

// fromStart reads a whole file, wherever its offset is.
func fromStart(f *os.File) io.Reader { return io.NewSectionReader(f, 0, math.MaxInt64) }

// withHash ends data with its SHA-256, as etcd ends a snapshot.
func withHash(data io.Reader) io.Reader {
	sum := sha256.New()
	return io.MultiReader(io.TeeReader(data, sum), &sumReader{sum: sum})
}

// A sumReader reads a hash's sum, as it is at the first read.
type sumReader struct {
	sum     hash.Hash
	content *bytes.Reader
}

func (r *sumReader) Read(p []byte) (int, error) {
	if r.content == nil {
		r.content = bytes.NewReader(r.sum.Sum(nil))
	}
	return r.content.Read(p)
}
