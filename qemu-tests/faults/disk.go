package faults

import (
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"
)

const block, sector = 4096, 512

// A Disk is a file behind a volatile write cache. Killing QEMU alone loses nothing that the guest has sent, since the
// host's cache keeps it.
//
// Writes go to the file at once, and what they replace is kept until the next flush, for [Disk.Drop] to put back.
type Disk struct {
	path string
	// connected is held while a machine is, and busy for each request.
	connected, busy sync.Mutex
	// flushed has the content of each block that has been written since the last flush, by its offset.
	flushed map[int64][]byte
}

func (d *Disk) write(f *os.File, data []byte, offset int64) error {
	for at := offset / block * block; at < offset+int64(len(data)); at += block {
		if d.flushed[at] == nil {
			d.flushed[at] = make([]byte, block)
			if _, err := f.ReadAt(d.flushed[at], at); err != nil {
				return err
			}
		}
	}
	_, err := f.WriteAt(data, offset)
	return err
}

// Drop waits until the machine is off, and takes back what it had not flushed: all of that, or else each sector with
// even odds. It returns how many bytes.
func (d *Disk) Drop(r *rand.Rand) (dropped int, err error) {
	all, toss := r.IntN(2) == 0, rand.New(rand.NewPCG(r.Uint64(), 0))
	d.connected.Lock()
	defer d.connected.Unlock()
	f, err := os.OpenFile(d.path, os.O_WRONLY, 0)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	for _, offset := range slices.Sorted(maps.Keys(d.flushed)) {
		for at := 0; at < block; at += sector {
			if all || toss.IntN(2) == 0 {
				if _, err := f.WriteAt(d.flushed[offset][at:at+sector], offset+int64(at)); err != nil {
					return dropped, err
				}
				dropped += sector
			}
		}
	}
	clear(d.flushed)
	return dropped, nil
}

// Stall answers no request for a time.
func (d *Disk) Stall(length time.Duration) {
	d.busy.Lock()
	defer d.busy.Unlock()
	time.Sleep(length)
}
