package main

import (
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The ring is a cell on each page of the files, which take turns. The number n goes into the cell n%cells, so at any
// one instant the cells hold consecutive numbers.
const (
	pageSize     = 4096
	pagesPerFile = 256
)

// count never syncs, and closes its files once they are mapped. So their pages stay dirty, and their times stand still.
func count(dirs []string) {
	var files [][]byte
	for _, dir := range dirs {
		f := must(os.OpenFile(filepath.Join(dir, "ring"), os.O_RDWR|os.O_CREATE, 0o644))
		check(f.Truncate(pagesPerFile * pageSize))
		files = append(files,
			must(unix.Mmap(int(f.Fd()), 0, pagesPerFile*pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)))
		check(f.Close())
	}
	last := time.Now()
	for n := 0; ; n++ {
		cell := &files[n%len(files)][n/len(files)%pagesPerFile*pageSize]
		atomic.StoreUint64((*uint64)(unsafe.Pointer(cell)), uint64(n))
		if n%64 != 0 {
			continue
		}
		time.Sleep(50 * time.Millisecond)
		if gap := time.Since(last); gap > 200*time.Millisecond {
			fmt.Println("stood still for", gap.Round(time.Millisecond))
		}
		last = time.Now()
	}
}

func cellsIn(dirs []string) (cells []uint64) {
	for _, dir := range dirs {
		for page := range slices.Chunk(must(os.ReadFile(filepath.Join(dir, "ring"))), pageSize) {
			cells = append(cells, binary.NativeEndian.Uint64(page))
		}
	}
	slices.Sort(cells)
	return cells
}

func reached(dirs []string) {
	cells := cellsIn(dirs)
	if len(cells) != len(dirs)*pagesPerFile {
		log.Fatalf("the ring has %d cells", len(cells))
	}
	for i, n := range cells[1:] {
		if n != cells[i]+1 {
			log.Fatalf("the ring is not of one instant: it holds %d, and then %d", cells[i], n)
		}
	}
	fmt.Println(cells[len(cells)-1])
}

// latest is for a ring that is being written.
func latest(dirs []string) { fmt.Println(slices.Max(cellsIn(dirs))) }
