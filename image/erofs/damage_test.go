//go:build linux

package erofs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// The offsets of some fields of the superblock.
const (
	atCompatible = superblockOffset + 8
	atBlockBits  = superblockOffset + 12
	atRoot       = superblockOffset + 14
	atFeatures   = superblockOffset + 80
	atAlgorithms = superblockOffset + 84
)

func requireError(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got the error %v, want one that says %q", err, want)
	}
}

// withoutChecksum lets a change of the first block reach the code behind the checksum.
func withoutChecksum(image []byte) []byte {
	image[atCompatible] &^= compatibleChecksum
	return image
}

func smallImage(t testing.TB, options ...string) []byte {
	t.Helper()
	random := rand.New(rand.NewPCG(3, 4))
	dir := dirWith(t, map[string][]byte{
		"directory/file": []byte("inline"),
		"flat":           noise(random, blockSize+10),
		"prose":          prose(random, 5*blockSize),
		"zeros":          make([]byte, 40*blockSize),
	})
	must(t, os.Symlink("flat", filepath.Join(dir, "link")))
	return withoutChecksum(pack(t, dir, options...))
}

// locate returns the offsets of the entry and of the inode of a name in the root.
func locate(t testing.TB, image []byte, name string) (entryAt, inodeAt int) {
	t.Helper()
	f, err := open(image)
	must(t, err)
	root, err := f.inode(uint64(f.Root))
	must(t, err)
	entries, err := directoryBlock(image[root.end:][:root.size])
	must(t, err)
	i := slices.IndexFunc(entries, func(e entry) bool { return e.name == name })
	return int(root.end) + 12*i, int(f.MetadataBlock)*blockSize + int(entries[i].inode)*compactInodeSize
}

func TestDamageAndOtherFeaturesAreNamed(t *testing.T) {
	whole := smallImage(t, "-Eforce-inode-extended,legacy-compress")
	must(t, unpack(whole, t.TempDir()))
	directoryEntry, directory := locate(t, whole, "directory")
	firstEntry, root := locate(t, whole, ".")
	_, flat := locate(t, whole, "flat")
	_, link := locate(t, whole, "link")
	_, zeros := locate(t, whole, "zeros")
	name := bytes.Index(whole, []byte("directoryflat"))
	header := zeros + extendedInodeSize
	records := header + 16
	number := func(n uint64) []byte { return binary.LittleEndian.AppendUint64(nil, n) }
	numberOf := func(inodeAt int) []byte { return number(uint64(inodeAt / compactInodeSize)) }

	for _, c := range []struct {
		at   int
		put  []byte
		want string
	}{
		{superblockOffset, []byte{0}, "no EROFS superblock"},
		{atCompatible, []byte{compatibleChecksum, 1}, "does not match its checksum"},
		{atBlockBits, []byte{9}, "blocks of 2^9 bytes"},
		{atFeatures, []byte{2}, "without zero padding"},
		{atFeatures, []byte{3 | 1<<5}, "fragments or deduplication"},
		{atFeatures + 3, []byte{0x80}, "feature 0x80000000"},
		{atAlgorithms, []byte{3}, "LZMA"},
		{atRoot, numberOf(flat)[:2], "the root is not a directory"},
		{directoryEntry, numberOf(root), "in the tree twice"},
		{directoryEntry, number(1 << 63), "inode 9223372036854775808 lies outside"},
		{directoryEntry + 8, []byte{0xff, 0xff}, "a name lies outside"},
		{firstEntry + 8, []byte{0, 0}, "damaged table"},
		{name, []byte("../"), "is not a file name"},
		{name, []byte{0}, "is not a file name"},
		{directory + 8, number(5), "cut short"},
		{flat, []byte{layoutChunks<<1 | 1}, "chunked files"},
		{flat, []byte{7<<1 | 1}, "data layout 7"},
		{flat + 1, []byte{1}, "inode format"},
		{flat + 2, []byte{1}, "extended attributes"},
		{flat + 4, number(syscall.S_IFCHR)[:2], "device files"},
		{flat + 8, number(1 << 63), "bytes is over the limit of 4 GiB"},
		{flat + 8, number(maxData), "the files are over the limit of 4 GiB"},
		{flat + 16, []byte{0xff, 0xff, 0xff, 0xff}, "outside the filesystem"},
		{link + 8, number(maxPath + 1), "target is over the limit"},
		{zeros + 8, number(1 << 30), "outside the filesystem"},
		{zeros + 8, number(40*blockSize - 1), "damaged compressed data"},
		{header + 4, []byte{0}, "without big physical clusters"},
		{header + 4, []byte{indexBigClusters | 1<<4}, "interlaced"},
		{header + 6, []byte{1}, "other than LZ4"},
		{header + 7, []byte{1}, "logical clusters"},
		{records, []byte{continues}, "no extent begins"},
		{records, []byte{beginsPlain}, "is stored in only 4096"},
		{records, []byte{beginsSecond}, "second compression algorithm"},
		{records + 1, []byte{0x80}, "deduplication"},
		{records + 4, []byte{0xff, 0xff}, "outside the filesystem"},
		{records + 8 + 4, []byte{0, 0}, "no number of blocks"},
		{records + 39*8, []byte{beginsPlain, 0, 0xff, 0xff}, "does not fit"},
	} {
		t.Run(c.want, func(t *testing.T) {
			image := slices.Clone(whole)
			copy(image[c.at:], c.put)
			requireError(t, unpack(image, t.TempDir()), c.want)
		})
	}
}

func TestAnImageThatIsCutShortIsRefused(t *testing.T) {
	image := smallImage(t)
	requireError(t, unpack(nil, t.TempDir()), "too few")
	requireError(t, unpack(image[:len(image)-1], t.TempDir()), "the image ends after")
}

func TestAnExtentThatHoldsTooLittleIsRefused(t *testing.T) {
	oneByte := []byte{0, 0, 0x10, 'x'}
	must(t, writeExtents(io.Discard, []extent{{stored: oneByte, decompressed: 1}}))
	requireError(t, writeExtents(io.Discard, []extent{{stored: oneByte, decompressed: 2}}), "holds only 1")
}

func TestWhatOtherOptionsOfMkfsWriteIsRefused(t *testing.T) {
	err := unpack(smallImage(t, "-Eztailpacking"), t.TempDir())
	requireError(t, err, "compressed inline data")
	if !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("%v is not errors.ErrUnsupported", err)
	}
}

func TestLimits(t *testing.T) {
	t.Run("path", func(t *testing.T) {
		image := pack(t, dirWith(t, map[string][]byte{strings.Repeat("d/", maxPath/2) + "ff": nil}))
		requireError(t, unpack(image, t.TempDir()), "the path is over the limit")
	})
	t.Run("entries", func(t *testing.T) {
		block := make([]byte, blockSize)
		block[8], block[12] = 12, '.'
		_, err := (&tree{entries: maxEntries - 1}).readDirectory([]extent{{stored: slices.Repeat(block, 2)}})
		requireError(t, err, "over the limit of 65536 entries")
	})
	t.Run("extent", func(t *testing.T) {
		f := filesystem{data: make([]byte, blockSize)}
		_, err := f.extent([]record{{kind: beginsCompressed}}, maxExtent+1)
		requireError(t, err, "over the limit of 16 MiB")
	})
}

// FuzzRead does all that Unpack does with an image, short of writing to the disk. An input is a change to one of two
// images, because a fuzzer gets little done with inputs of the size of a whole one.
func FuzzRead(f *testing.F) {
	images := map[bool][]byte{
		false: smallImage(f, "-T1000000000"),
		true:  smallImage(f, "-Eforce-inode-extended,legacy-compress"),
	}
	for full, image := range images {
		f.Add(full, uint16(superblockOffset), image[superblockOffset:][:128])
		for _, name := range []string{".", "directory", "flat", "link", "prose", "zeros"} {
			_, at := locate(f, image, name)
			f.Add(full, uint16(at), image[at:][:160])
		}
		f.Add(full, uint16(len(image)-64), image[len(image)-64:])
	}
	f.Fuzz(func(t *testing.T, full bool, at uint16, change []byte) {
		image := slices.Clone(images[full])
		copy(image[int(at)%len(image):], change)
		files, err := list(image)
		if err != nil {
			return
		}
		for _, file := range files {
			if !filepath.IsLocal(file.path) || file.mode&fs.ModeType&^(fs.ModeDir|fs.ModeSymlink) != 0 {
				t.Fatalf("listed %q with the mode %s", file.path, file.mode)
			}
			var data bytes.Buffer
			if err := writeExtents(&data, file.extents); err == nil && int64(data.Len()) != file.size {
				t.Fatalf("%q has %d bytes, not %d", file.path, data.Len(), file.size)
			}
		}
	})
}
