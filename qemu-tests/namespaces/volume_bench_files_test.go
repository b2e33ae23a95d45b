package namespaces

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

// These come to 2 GiB in 200,000 files. Half of the bytes are in the large ones.
const (
	largeFiles, largeSize = 16, 64 << 20
	smallFiles            = 200_000 - largeFiles
	meanSmallSize         = (1 << 30) / smallFiles
	databasePage          = 8 << 10
)

// sampleFiles is the directory that a benchmark backs up.
type sampleFiles string

// sample returns new data for the file of a number. That of every second one compresses to half its size.
func sample(number, size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	if number%2 == 0 {
		return hex.AppendEncode(nil, data[:size/2])
	}
	return data
}

func (s sampleFiles) write(t testing.TB, name string, offset int, data []byte) {
	path := filepath.Join(string(s), name)
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	f := must[*os.File](t)(os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644))
	must[int](t)(f.WriteAt(data, int64(offset)))
	if err := errors.Join(err, f.Close()); err != nil {
		t.Fatal(err)
	}
}

func (s sampleFiles) writeSmall(t testing.TB, i int) {
	s.write(t, fmt.Sprintf("small/%d/%d", i/200, i), 0, sample(i, i*7919%(2*meanSmallSize)))
}

func (s sampleFiles) writeLarge(t testing.TB, i, offset, size int) {
	s.write(t, fmt.Sprint("large/", i), offset, sample(i, size))
}

func (s sampleFiles) create(t testing.TB) {
	for i := range smallFiles {
		s.writeSmall(t, i)
	}
	for i := range largeFiles {
		s.writeLarge(t, i, 0, largeSize)
	}
}

// change rewrites one small file in a hundred, and a hundredth of each large one in ten stretches.
func (s sampleFiles) change(t testing.TB) {
	for _, i := range mathrand.Perm(smallFiles)[:smallFiles/100] {
		s.writeSmall(t, i)
	}
	const stretch = largeSize / 1000
	for i := range largeFiles {
		for _, place := range mathrand.Perm(1000)[:10] {
			s.writeLarge(t, i, place*stretch, stretch)
		}
	}
}

// scatter rewrites single pages, as a database does. That is the worst case for pieces.
func (s sampleFiles) scatter(t testing.TB) {
	const pages = largeSize / databasePage
	for i := range largeFiles {
		for _, page := range mathrand.Perm(pages)[:pages/100] {
			s.writeLarge(t, i, page*databasePage, databasePage)
		}
	}
}

// multiply adds tiny files, each with its own content, until there are ten times as many.
func (s sampleFiles) multiply(t testing.TB) {
	for i := range 9 * (smallFiles + largeFiles) {
		s.write(t, fmt.Sprintf("tiny/%d/%d", i/2000, i), 0, sample(i, 64))
	}
}
