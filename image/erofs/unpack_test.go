//go:build linux

package erofs

import (
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/keelson-os/keelson/image/debian"
)

// pack makes a filesystem of dir with the program and the options of the image build, and any further options.
func pack(t testing.TB, dir string, options ...string) []byte {
	t.Helper()
	tools, err := filepath.Abs(filepath.Join(built, "cache/debian"))
	must(t, err)
	out := filepath.Join(t.TempDir(), "image")
	usual := []string{"--quiet", "-zlz4hc,9", "-C65536", "-x-1", "--all-root"}
	args := slices.Concat(usual, options, []string{out, dir})
	must(t, (&debian.Tree{Dir: tools}).Run(t.Context(), "usr/bin/mkfs.erofs", args...))
	image, err := os.ReadFile(out)
	must(t, err)
	if image[atFeatures]&featureZeroPadding == 0 {
		padInFront(t, image)
	}
	return image
}

// padInFront moves the zeros of each compressed extent from its end to its start. In mkfs.erofs 1.8, the option that
// asks for full indexes also turns zero padding off.
func padInFront(t testing.TB, image []byte) {
	t.Helper()
	image[atFeatures] |= featureZeroPadding
	files, err := list(withoutChecksum(image))
	must(t, err)
	for _, f := range files {
		for _, e := range f.extents {
			if e.decompressed == 0 || e.stored[0] == 0 {
				continue
			}
			// The compressed data may itself end in zeros.
			data, size := make([]byte, e.decompressed), len(bytes.TrimRight(e.stored, "\x00"))
			for size < len(e.stored) && decompress(data, e.stored[:size]) != nil {
				size++
			}
			copy(e.stored, slices.Concat(e.stored[size:], e.stored[:size]))
		}
	}
}

// dirWith returns a new directory that holds the files.
func dirWith(t testing.TB, files map[string][]byte) string {
	t.Helper()
	dir := t.TempDir()
	for name, data := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, data, 0o644))
	}
	return dir
}

func unpack(image []byte, dir string) error { return Unpack(image, dir, os.Getuid(), os.Getgid()) }

func noise(random *rand.Rand, size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(random.Uint32())
	}
	return data
}

// prose compresses to about half of its size.
func prose(random *rand.Rand, size int) []byte {
	words := noise(random, 512)
	var data []byte
	for len(data) < size {
		data = append(data, words[random.IntN(64)*8:][:random.IntN(8)+1]...)
	}
	return data[:size]
}

// patchwork changes between all kinds of data, so that plain and compressed extents meet at odd places.
func patchwork(random *rand.Rand, size int) []byte {
	var data []byte
	for len(data) < size {
		data = slices.Concat(data,
			prose(random, random.IntN(30_000)), make([]byte, random.IntN(90_000)), noise(random, random.IntN(150_000)))
	}
	return data[:size]
}

func awkwardDir(t testing.TB) string {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	files := map[string][]byte{
		"empty":                  nil,
		"one byte":               {1},
		"many zeros":             make([]byte, 20<<20),
		"!before the dots":       {2},
		"\xff\n\\":               {3},
		strings.Repeat("n", 254): {4}, // mkfs.erofs 1.5 fails on a longer name.
		"a/b/c/d/e/f":            {5},
	}
	for _, blocks := range []int{1, 2, 3, 16, 17, 23, 33} {
		for _, size := range []int{blocks*blockSize - 1, blocks * blockSize, blocks*blockSize + 1} {
			files[fmt.Sprint("zeros/", size)] = make([]byte, size)
			files[fmt.Sprint("noise/", size)] = noise(random, size)
			files[fmt.Sprint("prose/", size)] = prose(random, size)
		}
	}
	for i := range 12 {
		files[fmt.Sprint("patchwork/", i)] = patchwork(random, 100_000+random.IntN(900_000))
	}
	for i := range 400 {
		files[fmt.Sprint("large/", strings.Repeat("x", i%100), i)] = noise(random, i)
	}
	dir := dirWith(t, files)
	must(t, os.Mkdir(filepath.Join(dir, "empty directory"), 0o755))
	must(t, os.Link(filepath.Join(dir, "patchwork/0"), filepath.Join(dir, "hard link")))
	must(t, os.Symlink("a/b", filepath.Join(dir, "relative link")))
	must(t, os.Symlink("/nowhere", filepath.Join(dir, "absolute link")))
	must(t, os.Symlink(strings.Repeat("../", maxPath/3), filepath.Join(dir, "long link")))
	return dir
}

func TestAwkwardFilesComeBackWhole(t *testing.T) {
	source := awkwardDir(t)
	for name, options := range map[string][]string{
		"compact inodes":  {"-T1000000000"},
		"extended inodes": {"-Eforce-inode-extended"},
		"full indexes":    {"-Elegacy-compress"},
	} {
		t.Run(name, func(t *testing.T) {
			image := pack(t, source, options...)
			dir := t.TempDir()
			must(t, unpack(image, dir))
			requireSameTree(t, source, dir)
		})
	}
}

func TestModesAndOwnersAreExactWhateverTheUmask(t *testing.T) {
	source := dirWith(t, map[string][]byte{"setuid": {1}, "setgid": {2}, "open": {3}, "sticky/private": {4}})
	must(t, os.Symlink("open", filepath.Join(source, "link")))
	for name, mode := range map[string]fs.FileMode{
		".":              0o751,
		"setuid":         0o755 | fs.ModeSetuid,
		"setgid":         0o755 | fs.ModeSetgid,
		"open":           0o666,
		"sticky":         0o777 | fs.ModeSticky,
		"sticky/private": 0o400,
	} {
		must(t, os.Chmod(filepath.Join(source, name), mode))
	}
	image, dir := pack(t, source), t.TempDir()
	// Files can be given away only by root, and only to a user whom its namespace maps.
	uid, gid := 1, 2
	if err := os.Chown(t.TempDir(), uid, gid); err != nil {
		uid, gid = os.Getuid(), os.Getgid()
	}
	defer syscall.Umask(syscall.Umask(0o077))

	must(t, Unpack(image, dir, uid, gid))

	requireSameTree(t, source, dir)
	for name := range describe(t, dir) {
		var stat syscall.Stat_t
		must(t, syscall.Lstat(filepath.Join(dir, name), &stat))
		if int(stat.Uid) != uid || int(stat.Gid) != gid {
			t.Errorf("%s belongs to %d:%d, not to %d:%d", name, stat.Uid, stat.Gid, uid, gid)
		}
	}
}

func TestADirectoryThatIsNotEmptyIsLeftAlone(t *testing.T) {
	image := pack(t, dirWith(t, map[string][]byte{"new": {1}}))
	files := map[string][]byte{"old": {2}}
	dir := dirWith(t, files)
	requireError(t, unpack(image, dir), "not empty")
	requireSameTree(t, dirWith(t, files), dir)
}

func TestNothingIsWrittenThroughALinkThatHasADirectorysName(t *testing.T) {
	outside := t.TempDir()
	source := dirWith(t, map[string][]byte{"twin-2/file": {1}})
	must(t, os.Symlink(outside, filepath.Join(source, "twin-1")))
	image := bytes.Replace(withoutChecksum(pack(t, source)), []byte("twin-2"), []byte("twin-1"), 1)
	requireError(t, unpack(image, t.TempDir()), "file exists")
	requireSameTree(t, t.TempDir(), outside)
}
