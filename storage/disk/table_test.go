package disk

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/diskfs/go-diskfs/partition/gpt"
)

// written returns an image that has been copied to a disk of the given size.
func written(t *testing.T, size int64) *os.File {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	must(t, f.Truncate(size))
	must(t, WriteImageTable(f, []byte("seed")))
	must(t, CheckImage(f))
	return f
}

func completed(t *testing.T, f *os.File) *gpt.Table {
	t.Helper()
	_, err := complete(f, 512)
	must(t, err)
	table, err := readOurs(f, 512)
	must(t, err)
	return table
}

func TestFirstBootFillsTheDiskAndMakesItUnique(t *testing.T) {
	const size = 100<<30 + 512
	f := written(t, size)
	first, other := completed(t, f), completed(t, written(t, size))
	if end := int64(first.Partitions[Data-1].End+1) * 512; end > size-mib || end < size-2*mib {
		t.Errorf("the data partition ends at %d of %d", end, int64(size))
	}
	again := completed(t, f)
	for i, p := range first.Partitions {
		if p.GUID == other.Partitions[i].GUID || p.GUID != again.Partitions[i].GUID ||
			(p.Attributes == unformatted) != (i+1 >= State) {
			t.Errorf("partition %d is %+v", i+1, p)
		}
	}
}

func TestATornTableIsRepairedFromItsCopy(t *testing.T) {
	f := written(t, MinSize)
	before := completed(t, f)
	if _, err := f.WriteAt(make([]byte, 512), 1024); err != nil {
		t.Fatal(err)
	}
	after := completed(t, f)
	if after.RecoveredFromBackup || after.Partitions[Data-1].GUID != before.Partitions[Data-1].GUID {
		t.Errorf("the table is %+v", after)
	}
}

func TestASmallOrForeignDiskIsLeftAlone(t *testing.T) {
	foreign := written(t, MinSize)
	table := completed(t, foreign)
	table.Partitions[Data-1].Type = gpt.LinuxFilesystem
	if err := rewrite(foreign, table); err != nil {
		t.Fatal(err)
	}
	for want, f := range map[string]*os.File{
		"needs at least 12802 MiB": written(t, MinSize-mib),
		"nothing was changed":      foreign,
	} {
		before, after := make([]byte, mib), make([]byte, mib)
		_, err := f.ReadAt(before, 0)
		must(t, err)
		if _, err := complete(f, 512); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
		if _, err := f.ReadAt(after, 0); err != nil || !bytes.Equal(before, after) {
			t.Errorf("%s: the table was changed", want)
		}
	}
}
