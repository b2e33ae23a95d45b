package faults

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func TestACutLosesWhatWasNotFlushedAndNothingElse(t *testing.T) {
	outcomes := map[bool]int{}
	for seed := range uint64(10) {
		d := &Disk{path: filepath.Join(t.TempDir(), "disk"), flushed: map[int64][]byte{}}
		f, err := os.Create(d.path)
		if err != nil {
			t.Fatal(err)
		}
		if err := f.Truncate(16 * block); err != nil {
			t.Fatal(err)
		}
		write := func(letter string, size int, offset int64) {
			if err := d.write(f, bytes.Repeat([]byte(letter), size), offset); err != nil {
				t.Fatal(err)
			}
		}
		write("f", 16*block, 0)
		clear(d.flushed)
		write("x", 8*block, sector)
		write("y", 8*block, sector)
		err = f.Close()
		dropped, err1 := d.Drop(rand.New(rand.NewPCG(seed, 0)))
		content, err2 := os.ReadFile(d.path)
		if err := errors.Join(err, err1, err2); err != nil {
			t.Fatal(err)
		}
		left := bytes.Count(content, []byte("y"))
		if dropped == 0 || left == 8*block || left+bytes.Count(content, []byte("f")) != 16*block {
			t.Errorf("with the seed %d, %d bytes were dropped and %d are left", seed, dropped, left)
		}
		outcomes[left == 0]++
	}
	if len(outcomes) != 2 {
		t.Errorf("some cuts should lose all and some a part: %v", outcomes)
	}
}
