package disk

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/google/uuid"
)

const furtherSize = 64 * mib

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, f *os.File, offset int64, data []byte) {
	t.Helper()
	_, err := f.WriteAt(data, offset)
	must(t, err)
}

func holding(t *testing.T, content string) *os.File {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	must(t, err)
	t.Cleanup(func() { f.Close() })
	must(t, f.Truncate(furtherSize))
	put(t, f, 0, []byte(content))
	return f
}

// inUse returns a further disk that has a volume.
func inUse(t *testing.T, c Claim) *os.File {
	t.Helper()
	f := holding(t, "")
	must(t, Take(f, 512, c, false))
	put(t, f, mib, []byte("LUKS\xba\xbe\x00\x02"))
	put(t, f, mib+24, []byte("keelson-disk-"+c.Name))
	return f
}

// A flaky device fails one of its reads and seeks, or with cut all its writes from one on.
type flaky struct {
	*os.File
	left   int
	cut    bool
	writes int
}

func (f *flaky) fails() bool {
	f.left--
	return f.left == -1
}

func (f *flaky) ReadAt(data []byte, offset int64) (int, error) {
	if !f.cut && f.fails() {
		return 0, syscall.EIO
	}
	return f.File.ReadAt(data, offset)
}

func (f *flaky) Seek(offset int64, whence int) (int64, error) {
	if !f.cut && f.fails() {
		return 0, syscall.EIO
	}
	return f.File.Seek(offset, whence)
}

func (f *flaky) WriteAt(data []byte, offset int64) (int, error) {
	if f.cut && f.writes >= f.left {
		return 0, syscall.EIO
	}
	f.writes++
	return f.File.WriteAt(data, offset)
}

func TestWipeTakesNoDiskOfKeelsonsWhicheverReadFails(t *testing.T) {
	former := Claim{uuid.New(), "bulk"}
	tableless := inUse(t, former)
	put(t, tableless, 0, make([]byte, mib))
	put(t, tableless, furtherSize-mib, make([]byte, mib))
	disks := map[string]*os.File{
		"a further disk":            inUse(t, former),
		"one whose tables are lost": tableless,
		"a system disk":             written(t, MinSize),
	}
	for name, f := range disks {
		if content, err := Examine(f, 512); !content.IsKeelsons() {
			t.Errorf("%s: %s, %v", name, content, err)
		}
		for step := 0; ; step++ {
			device := &flaky{File: f, left: step}
			if err := Take(device, 512, Claim{uuid.New(), "bulk"}, true); err == nil || device.writes > 0 {
				t.Fatalf("%s was written to when read %d failed: %v", name, step, err)
			}
			if device.left >= 0 {
				break
			}
		}
	}
}

func TestDataIsTakenOnlyWithWipeAndNotAfterAFailedStep(t *testing.T) {
	f, c := holding(t, "somebody's photos"), Claim{uuid.New(), "bulk"}
	if Take(f, 512, c, false) == nil {
		t.Fatal("it was taken without wipe")
	}
	unsized := &flaky{File: f}
	if err := Take(unsized, 512, c, true); err == nil || unsized.writes > 0 {
		t.Fatalf("it was written to though its size was not known: %v", err)
	}
	must(t, Take(f, 512, c, true))
	if mark, err := ReadMark(f, 512); mark != (Mark{Claim: c, Unformatted: true}) {
		t.Errorf("the mark is %+v: %v", mark, err)
	}
}

func TestADiskHasItsOldClaimOrItsNewAfterAPowerCut(t *testing.T) {
	former, next := Claim{uuid.New(), "bulk"}, Claim{uuid.New(), "archive"}
	for writes := 0; ; writes++ {
		f := inUse(t, former)
		cut := Reclaim(&flaky{File: f, left: writes, cut: true}, 512, next, true)
		mark, err := ReadMark(f, 512)
		must(t, err)
		old := mark.Claim == former && !mark.Adopted && cut != nil
		if !old && (mark.Claim != next || !mark.Adopted) {
			t.Fatalf("after %d writes the mark is %+v", writes, mark)
		}
		if !bytes.HasPrefix(luksLabel(&Watched{Device: f}, mib), []byte("keelson-disk-bulk")) {
			t.Fatal("the volume was touched")
		}
		if cut == nil {
			must(t, Reclaim(f, 512, next, false))
			if mark, err := ReadMark(f, 512); mark.Claim != next || mark.Adopted {
				t.Errorf("in the end the mark is %+v: %v", mark, err)
			}
			return
		}
	}
}
