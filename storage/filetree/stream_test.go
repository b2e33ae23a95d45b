package filetree

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var fullEntry = Entry{
	Path:      "a/\xff\n",
	Kind:      Regular,
	Mode:      0o4750,
	UID:       70,
	GID:       1 << 31,
	Atime:     Time{-5, 1},
	Mtime:     Time{1 << 34, 999_999_999},
	Size:      1 << 40,
	Xattrs:    []Xattr{{"user.a", ""}, {"user.b", "\x00\x01"}},
	LinkGroup: math.MaxUint64,
}

func TestAPathComesRightBeforeWhatIsBelowIt(t *testing.T) {
	sorted := []string{"", "\x01", "a", "a/\x01", "a/b", "a/b/c", "a/b.", "a\x01", "a b", "a.b", "a0", "b", "\xff"}
	for i, a := range sorted {
		for j, b := range sorted {
			if got := Compare(a, b); got != max(min(i-j, 1), -1) {
				t.Errorf("Compare(%q, %q) = %d", a, b, got)
			}
		}
	}
}

// Backups hold these bytes.
func TestAnEntrysEncodingStaysAsItIs(t *testing.T) {
	stored, err := hex.DecodeString("04612fff0a02e813468080808008ffffffffffffffffff01808080808001fea7d6b907" +
		"898080808001fba7d6b90780808080802000000206757365722e610006757365722e62020001")
	check(t, err)
	if got := AppendEntry(nil, fullEntry); !bytes.Equal(got, stored) {
		t.Errorf("it is %x", got)
	}
	got, rest, err := ParseEntry(append(stored, "next"...))
	if err != nil || string(rest) != "next" || !reflect.DeepEqual(got, fullEntry) {
		t.Errorf("%+v, %q, %v", got, rest, err)
	}
	for n := range len(stored) {
		if _, _, err := ParseEntry(stored[:n]); !errors.Is(err, ErrMalformed) {
			t.Errorf("its first %d bytes: %v", n, err)
		}
	}
}

func TestAStampSurvivesItsEncoding(t *testing.T) {
	want := Stamp{Inode: math.MaxUint64, Size: 7, Mtime: math.MinInt64, Ctime: math.MaxInt64}
	encoded := AppendStamp(nil, want)
	if got, rest, err := ParseStamp(append(encoded, 1)); got != want || len(rest) != 1 || err != nil {
		t.Errorf("%+v, %q, %v", got, rest, err)
	}
	if _, _, err := ParseStamp(encoded[:len(encoded)-1]); !errors.Is(err, ErrMalformed) {
		t.Errorf("one that is cut short: %v", err)
	}
}

func TestTheLargestEntryFitsARecord(t *testing.T) {
	name := strings.Repeat("n", maxName)
	e := Entry{Path: strings.Repeat(name+"/", MaxPath/256-1) + name, Kind: Symlink}
	e.Target = strings.Repeat("t", maxTarget)
	for i := range MaxXattrBytes / 3 { // Short names take the most.
		e.Xattrs = append(e.Xattrs, Xattr{Name: string([]byte{'a', byte(i/255 + 1), byte(i%255 + 1)})})
	}
	check(t, e.Check())
	if size := len(AppendEntry(nil, e)); size > MaxEntrySize {
		t.Errorf("it takes %d bytes", size)
	}
}

// A step is an entry, or else data.
type step struct {
	entry  *Entry
	offset int64
	data   string
}

func (s step) to(r Receiver) error {
	if s.entry != nil {
		return r.Entry(*s.entry)
	}
	return r.Data(s.offset, []byte(s.data))
}

func entry(e Entry) step                  { return step{entry: &e} }
func dir(path string) step                { return entry(Entry{Path: path, Kind: Directory, Mode: 0o755}) }
func file(path string, size int64) step   { return entry(Entry{Path: path, Kind: Regular, Size: size}) }
func link(path, target string) step       { return entry(Entry{Path: path, Kind: Symlink, Target: target}) }
func data(offset int64, text string) step { return step{offset: offset, data: text} }

// unchecked writes a stream as a Writer would, if that checked nothing.
func unchecked(steps ...step) []byte {
	stream, entries := []byte(streamHeader), uint64(0)
	for _, s := range steps {
		if s.entry == nil {
			stream = appendText(binary.AppendUvarint(append(stream, tagData), uint64(s.offset)), s.data)
			continue
		}
		stream = appendText(append(stream, tagEntry, 0), string(AppendEntry(nil, *s.entry)))
		entries++
	}
	return append(binary.AppendUvarint(append(stream, tagEnd), entries), 0)
}

// badTrees returns trees that must be refused. Some aim at the directory outside, which lies beside their root.
func badTrees(outside string) map[string][]step {
	root := dir("")
	return map[string][]step{
		"no root":                 {file("a", 0)},
		"nothing":                 {},
		"a root that is a link":   {link("", outside)},
		"two roots":               {root, root},
		"dots":                    {root, dir(".."), dir("../outside"), file("../outside/new", 0)},
		"inner dots":              {root, dir("a"), file("a/../../outside/new", 0)},
		"one dot":                 {root, dir(".")},
		"an absolute path":        {root, file(outside+"/new", 0)},
		"an empty name":           {root, dir("a"), file("a//b", 0)},
		"a NUL":                   {root, file("a\x00b", 0)},
		"a long name":             {root, file(strings.Repeat("n", 256), 0)},
		"a file below a link":     {root, link("a", outside), file("a/new", 0)},
		"a file far below a link": {root, link("a", outside), file("a/sub/new", 0)},
		"a return to a link":      {root, link("a", outside), dir("b"), file("a/new", 0)},
		"a file over a link":      {root, link("a", outside+"/kept"), file("a", 1), data(0, "x")},
		"a directory over a link": {root, link("a", outside), dir("a")},
		"data for a link":         {root, link("a", outside+"/kept"), data(0, "x")},
		"a missing directory":     {root, dir("a"), file("b/c", 0)},
		"a name's prefix":         {root, dir("a"), dir("ab"), file("abc/d", 0)},
		"the wrong order":         {root, file("b", 0), file("a", 0)},
		"data before the root":    {data(0, "x"), root},
		"data beyond the size":    {root, file("a", 4), data(2, "xyz")},
		"data far beyond":         {root, file("a", 4), data(math.MaxInt64, "xyz")},
		"data before the start":   {root, file("a", 4), data(-1, "x")},
		"data that overlaps":      {root, file("a", 4), data(0, "xy"), data(1, "z")},
		"an unknown kind":         {root, entry(Entry{Path: "a", Kind: 8})},
		"a type in the mode":      {root, entry(Entry{Path: "a", Kind: FIFO, Mode: 0o60000})},
		"no owner":                {root, entry(Entry{Path: "a", Kind: Regular, UID: math.MaxUint32})},
		"UTIME_NOW":               {root, entry(Entry{Path: "a", Kind: Regular, Mtime: Time{0, 1<<30 - 1}})},
		"a linked directory":      {root, entry(Entry{Path: "a", Kind: Directory, LinkGroup: 1})},
		"a link to nothing":       {root, link("a", "")},
		"an attribute twice":      {entry(Entry{Kind: Directory, Xattrs: []Xattr{{"user.a", ""}, {"user.a", ""}}})},
	}
}

// recorder joins data that has come in parts.
type recorder []step

func (r *recorder) Entry(e Entry) error {
	*r = append(*r, entry(e))
	return nil
}

func (r *recorder) Data(offset int64, bytes []byte) error {
	if last := &(*r)[len(*r)-1]; last.entry == nil && last.offset+int64(len(last.data)) == offset {
		last.data += string(bytes)
		return nil
	}
	*r = append(*r, data(offset, string(bytes)))
	return nil
}

func TestABadTreeIsNeitherWrittenNorRead(t *testing.T) {
	for name, steps := range badTrees("/outside") {
		if err := Read(bytes.NewReader(unchecked(steps...)), new(recorder)); !errors.Is(err, ErrMalformed) {
			t.Errorf("reading %s: %v", name, err)
		}
		w := NewWriter(io.Discard)
		for _, s := range steps {
			_ = s.to(w) // Close must fail also for a caller that has missed the error
		}
		if err := w.Close(); !errors.Is(err, ErrMalformed) {
			t.Errorf("writing %s: %v", name, err)
		}
	}
}

func TestAStreamGivesBackWhatWasWritten(t *testing.T) {
	large := strings.Repeat("0123456789", maxRecord/4)
	want := []step{dir(""), dir("a"), entry(fullEntry), data(5, large), data(1<<40-1, "z"), link("b", "/")}
	var stream bytes.Buffer
	w := NewWriter(&stream)
	for _, s := range want {
		check(t, s.to(w))
	}
	check(t, w.Close())
	var got recorder
	check(t, Read(iotest.HalfReader(&stream), &got))
	if !reflect.DeepEqual([]step(got), want) {
		t.Errorf("%d steps came back, and differ", len(got))
	}
}

func TestOnlyAWholeStreamIsAccepted(t *testing.T) {
	whole := unchecked(dir(""), file("a", 3), data(0, "abc"), dir("b"))
	check(t, Read(bytes.NewReader(whole), new(recorder)))
	for n := range len(whole) {
		if err := Read(bytes.NewReader(whole[:n]), new(recorder)); !errors.Is(err, ErrTruncated) {
			t.Errorf("its first %d bytes: %v", n, err)
		}
	}
	start := whole[:len(whole)-3]
	for name, stream := range map[string][]byte{
		"more after its end": slices.Concat(whole, []byte{0}),
		"a wrong count":      slices.Concat(start, []byte{tagEnd, 2, 0}),
		"an unknown record":  slices.Concat(start, []byte{'?', 0, 0}),
		"a huge record":      binary.AppendUvarint(slices.Concat(start, []byte{tagData, 0}), 1<<40),
		"a later version":    bytes.Replace(whole, []byte("1\n"), []byte("2\n"), 1),
	} {
		if err := Read(bytes.NewReader(stream), new(recorder)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
	}
	broken := errors.New("the connection broke")
	for _, n := range []int{30, len(whole)} {
		r := io.MultiReader(bytes.NewReader(whole[:n]), iotest.ErrReader(broken))
		if err := Read(r, new(recorder)); !errors.Is(err, broken) {
			t.Errorf("a failure after %d bytes: %v", n, err)
		}
	}
}

func TestAPathInAMessageIsShortAndPrintable(t *testing.T) {
	got := Quote("\x1b[2J\xff\n" + strings.Repeat("x", MaxPath))
	if len(got) > 300 || !strings.HasPrefix(got, `"\x1b[2J\xff\n`) {
		t.Error(got)
	}
}

func FuzzParseEntry(f *testing.F) {
	f.Add(AppendEntry(nil, fullEntry))
	f.Add(AppendEntry(nil, *link("a", "b").entry))
	f.Fuzz(func(t *testing.T, b []byte) {
		e, _, err := ParseEntry(b)
		if err != nil {
			return
		}
		again, _, err := ParseEntry(AppendEntry(nil, e))
		if err != nil || fmt.Sprint(again) != fmt.Sprint(e) {
			t.Errorf("%+v became %+v: %v", e, again, err)
		}
	})
}
