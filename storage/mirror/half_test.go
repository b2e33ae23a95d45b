package mirror

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/keelson-os/keelson/storage/disk"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func blank(t *testing.T, size int64) *os.File {
	f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	must(t, err)
	t.Cleanup(func() { f.Close() })
	must(t, f.Truncate(size))
	return f
}

func read(t *testing.T, f *os.File) Half {
	t.Helper()
	h, err := Read(f, 512)
	must(t, err)
	h.Path = f.Name()
	return h
}

func newMirror(t *testing.T) (a, b *os.File) {
	a, b = blank(t, MinSize), blank(t, MinSize)
	must(t, Create(SizeFor(MinSize), a, b))
	must(t, disk.WriteHalfTable(a, 512, SizeFor(MinSize)))
	must(t, disk.WriteHalfTable(b, 512, SizeFor(MinSize)))
	return a, b
}

// The offsets are those of struct mdp_superblock_1 and of bitmap_super_t.
func TestTheKernelFindsEachFieldInItsPlace(t *testing.T) {
	_, b := newMirror(t)
	start := make([]byte, 3*4096)
	_, err := b.ReadAt(start, disk.MemberOffset)
	must(t, err)
	const size = disk.MinSize / 512
	for at, want := range map[int]uint32{
		0: 0xa92b4efc, 4: 1, 8: 1, 72: 1, 80: size, 92: 2, 96: 8, 128: 2048, 136: size, 144: 8, 160: 1, 200: 0,
		208: 1<<32 - 1, 212: 1<<32 - 1, 220: 2, 256: 1 << 16,
		4096: 0x6d746962, 4096 + 4: 4, 4096 + 40: size, 4096 + 52: 64 << 20, 4096 + 56: 5,
	} {
		if got := binary.LittleEndian.Uint32(start[4096+at:]); got != want {
			t.Errorf("the word at %d is %#x, and should be %#x", at, got, want)
		}
	}
	if got := binary.Size(header{}); got != headerSize {
		t.Errorf("the header has %d bytes", got)
	}
}

func TestAHalfWithADamagedSuperblockBelongsToNoMirror(t *testing.T) {
	a, _ := newMirror(t)
	_, err := a.WriteAt([]byte{7}, disk.MemberOffset+superblockAt+200)
	must(t, err)
	if h := read(t, a); h.Mirror() != uuid.Nil || h.Unused() != Incomplete || h.GoAlone(a) == nil {
		t.Errorf("it is %s, of %s", h.Unused(), h.Mirror())
	}
	if _, err := Read(blank(t, MinSize), 512); !errors.Is(err, disk.ErrNotHalf) {
		t.Errorf("a blank disk: %v", err)
	}
}

func TestADiskThatCannotBeAPartnerIsNotTouched(t *testing.T) {
	a, _ := newMirror(t)
	for want, c := range map[string]struct{ size, sector int64 }{
		"this mirror needs 13317 MiB": {MinSize - 512, 512},
		"its sectors have 4096 bytes": {MinSize, 4096},
	} {
		f := blank(t, c.size)
		_, err := f.WriteString("photos")
		must(t, err)
		err = read(t, a).MakePartner(f, c.sector)
		content, _ := disk.Examine(f, 512)
		if err == nil || !strings.Contains(err.Error(), want) || content != disk.Foreign {
			t.Errorf("%s: it is now %s: %v", want, content, err)
		}
	}
}

func TestAPartnerHasANewNumberAndNoneOfItsOldKeys(t *testing.T) {
	a, b := newMirror(t)
	old, keys := read(t, b), []byte("LUKS")
	_, err := disk.Array(old.Size, b).WriteAt(keys, disk.Offset(disk.Data))
	must(t, err)
	must(t, read(t, a).MakePartner(b, 512))
	h := read(t, b)
	if h.Mirror() != old.Mirror() || h.ID() == old.ID() || h.sb.Number != 2 || h.Unused() != Incomplete {
		t.Errorf("it is %+v", h)
	}
	_, err = disk.Array(old.Size, b).ReadAt(keys, disk.Offset(disk.Data))
	if err != nil || string(keys) == "LUKS" {
		t.Errorf("its header is %q: %v", keys, err)
	}
}

func TestAStaleHalfThatIsChosenIsUsedBesideTheOther(t *testing.T) {
	a, b := newMirror(t)
	must(t, read(t, b).GoAlone(b))
	if got := Judge([]Half{read(t, a), read(t, b)}, WitnessOf(read(t, b))); got[0].State != Stale {
		t.Fatalf("at first it is %s", got[0].State)
	}
	must(t, read(t, a).GoAlone(a))
	got := Judge([]Half{read(t, a), read(t, b)}, WitnessOf(read(t, a)))
	if got[0].State != Current || got[1].State != Apart {
		t.Errorf("it is %s, and the other %s", got[0].State, got[1].State)
	}
}

func TestAChosenHalfDoesNotMistakeAnotherReplacementForItsOwn(t *testing.T) {
	a, b := newMirror(t)
	h := history{"b": read(t, b)}.run("b").rebuilt("b", "c").run("c")
	must(t, read(t, a).GoAlone(a))
	h["a"] = read(t, a)
	h.run("a").rebuilt("a", "d")
	for _, present := range []string{"a c d", "a c"} {
		got := Judge(h.pick(present), WitnessOf(h.pick("a d")...))
		if got[0].State != Current || got[1].State != Apart {
			t.Errorf("of %s, it is %s, and c is %s", present, got[0].State, got[1].State)
		}
	}
}

func TestEachHalfHasItsOwnEntryInTheFirmwaresMenu(t *testing.T) {
	a, b := newMirror(t)
	if first, second := read(t, a).BootOption(), read(t, b).BootOption(); first.Title == second.Title ||
		first.GUID == second.GUID {
		t.Errorf("they are %+v and %+v", first, second)
	}
}

func TestASlightlySmallerDiskCanReplaceAHalf(t *testing.T) {
	h := installed()["a"]
	h.Size, h.Sector = SizeFor(480_103_981_056), 512
	must(t, h.CheckPartner(480_000_000_000, 512))
}

func FuzzSuperblock(f *testing.F) {
	f.Add(newSuperblock(uuid.Max, mib, []uint16{0, spare, 1}).encode())
	f.Add([]byte{})
	f.Fuzz(func(_ *testing.T, block []byte) {
		h := Half{sb: decodeSuperblock(block, mib)}
		Judge([]Half{h, h}, Witness{}).Settled(Witness{})
		h.BootOption()
	})
}
