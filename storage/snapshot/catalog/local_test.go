package catalog

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/packs"
)

type localFile struct {
	Entry
	extents []Extent
}

var localFiles = []localFile{
	{Entry: Entry{Entry: directory("")}},
	{
		Entry{Entry: regular("a\xff\n", 1<<40), Stamp: filetree.Stamp{Inode: 7, Ctime: -1}, Flags: 1 << 63},
		[]Extent{
			{Ref: packs.Ref{Pack: 1<<64 - 1, Offset: 2, Size: 3, Sum: [32]byte{4, 31: 5}}, Quick: [16]byte{6, 15: 7}},
			{Offset: 1 << 39, Ref: packs.Ref{Size: 9}},
		},
	},
	{Entry{Entry: regular("b", 1)}, []Extent{{Ref: packs.Ref{Size: 1}}}},
}

// encode returns a local catalog, and where each entry begins.
func encode(t testing.TB, files []localFile) (data []byte, offsets []int64) {
	var out bytes.Buffer
	e := NewEncoder(&out)
	for _, f := range files {
		offsets = append(offsets, e.Offset())
		must(t, e.Entry(f.Entry))
		for _, x := range f.extents {
			must(t, e.Extent(x))
		}
	}
	must(t, e.Close())
	return out.Bytes(), offsets
}

func decode(in io.Reader) (files []localFile, err error) {
	d := NewDecoder(in)
	for {
		var f localFile
		f.Entry, err = d.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		}
		if err != nil {
			return nil, err
		}
		// An error here must come again from Next.
		for x, err := d.NextExtent(); err == nil; x, err = d.NextExtent() {
			f.extents = append(f.extents, x)
		}
		files = append(files, f)
	}
}

func TestALocalCatalogIsReadFromAnyEntry(t *testing.T) {
	large := Entry{Entry: regular("c", 0)}
	large.Xattrs = []filetree.Xattr{{Name: "user.a", Value: strings.Repeat("x", localBuffer)}}
	files := append([]localFile{{Entry: large}}, localFiles...)
	data, offsets := encode(t, files)
	for i, offset := range offsets {
		got, err := decode(iotest.HalfReader(bytes.NewReader(data[offset:])))
		if err != nil || !reflect.DeepEqual(got, files[i:]) {
			t.Errorf("from entry %d: got %d entries and %v", i, len(got), err)
		}
	}
}

func TestExtentsThatAreNotReadAreSkipped(t *testing.T) {
	data, _ := encode(t, localFiles)
	d := NewDecoder(bytes.NewReader(data))
	for _, want := range localFiles {
		if got, err := d.Next(); err != nil || got.Path != want.Path {
			t.Fatalf("got %q and %v, want %q", got.Path, err, want.Path)
		}
	}
	for range 2 {
		if _, err := d.Next(); !errors.Is(err, io.EOF) {
			t.Errorf("at the end: %v", err)
		}
	}
}

func TestAnyDamageToALocalCatalogIsNoticed(t *testing.T) {
	data, _ := encode(t, localFiles)
	for i := range data {
		if _, err := decode(bytes.NewReader(data[:i])); !errors.Is(err, ErrDamaged) {
			t.Errorf("cut at %d: %v", i, err)
		}
		for bit := range 8 {
			data[i] ^= 1 << bit
			if _, err := decode(bytes.NewReader(data)); !errors.Is(err, ErrDamaged) {
				t.Errorf("bit %d of byte %d: %v", bit, i, err)
			}
			data[i] ^= 1 << bit
		}
	}
	broken := io.MultiReader(bytes.NewReader(data[:40]), iotest.ErrReader(io.ErrClosedPipe))
	if _, err := decode(broken); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a file that cannot be read: %v", err)
	}
}

func FuzzALocalCatalogIsReadWithoutAPanic(f *testing.F) {
	f.Add(byte(tagEntry), filetree.AppendEntry(nil, directory("")))
	f.Add(byte(tagExtent), make([]byte, packs.RefSize))
	f.Fuzz(func(t *testing.T, tag byte, body []byte) {
		var out bytes.Buffer
		e := NewEncoder(&out)
		must(t, e.Entry(localFiles[0].Entry))
		e.body = bytes.Clone(body)
		must(t, e.write(tag))
		must(t, e.Close())
		if _, err := decode(&out); err != nil && !errors.Is(err, ErrDamaged) {
			t.Error(err)
		}
	})
}
