package backup

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// A scratched disk fails each read that touches one byte.
type scratched struct {
	*bytes.Reader
	bad int64
	err error
}

func (s scratched) ReadAt(p []byte, at int64) (int, error) {
	if at <= s.bad && s.bad < at+int64(len(p)) {
		return 0, &os.PathError{Op: "read", Path: "db", Err: s.err}
	}
	return s.Reader.ReadAt(p, at)
}

func TestABadSectorCostsOnlyItsBlock(t *testing.T) {
	const size = 150*block + 17
	content := make([]byte, size)
	rand.Read(content)
	for _, bad := range []int64{0, 70*block + 512, size - 1, size} {
		want, start := bytes.Clone(content), bad/block*block
		if bad < size {
			clear(want[start:min(start+block, size)])
		}
		var got bytes.Buffer
		holes, err := copyReadable(&got, scratched{bytes.NewReader(content), bad, unix.EIO}, size)
		if same := bytes.Equal(got.Bytes(), want); err != nil || holes != (bad < size) || !same {
			t.Errorf("with byte %d bad: error: %v; holes: %t; as wanted: %t", bad, err, holes, same)
		}
	}
	short := scratched{bytes.NewReader(content), 0, unix.ENOMEM}
	if _, err := copyReadable(io.Discard, short, size); !errors.Is(err, unix.ENOMEM) {
		t.Errorf("a shortage of memory gives %v", err)
	}
}
