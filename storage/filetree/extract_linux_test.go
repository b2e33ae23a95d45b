package filetree

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func sendItem(w *Writer, item *Item) error {
	if err := w.Entry(item.Entry); err != nil || item.Kind != Regular {
		return err
	}
	f, err := item.Open()
	if err != nil {
		return err
	}
	defer f.Close()
	for r, err := range f.Ranges(item.Size) {
		if err != nil {
			return err
		}
		part := make([]byte, r.Size)
		if _, err := f.ReadAt(part, r.Offset); err != nil {
			return err
		}
		if err := w.Data(r.Offset, part); err != nil {
			return err
		}
	}
	return nil
}

// copyTree sends a tree through a stream, and returns where it has been extracted.
func copyTree(t *testing.T, from string) string {
	t.Helper()
	var stream bytes.Buffer
	w := NewWriter(&stream)
	check(t, openTree(t, from).Walk(t.Context(), "", func(item *Item) error { return sendItem(w, item) }))
	check(t, w.Close())
	to := t.TempDir()
	check(t, Extract(t.Context(), to, &stream))
	return to
}

// survey describes each file below a directory, without the help of this package.
func survey(t testing.TB, root string) map[string]string {
	t.Helper()
	found, firstName := map[string]string{}, map[uint64]string{}
	check(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		check(t, err)
		var s unix.Stat_t
		check(t, unix.Lstat(path, &s))
		name := strings.TrimPrefix(path, root)
		if firstName[s.Ino] == "" {
			firstName[s.Ino] = name
		}
		target, _ := os.Readlink(path) // most are no links
		text := fmt.Sprintf("%o %d:%d %v %d %q %d %q %s", s.Mode, s.Uid, s.Gid, s.Mtim, s.Nlink, firstName[s.Ino],
			s.Rdev, target, xattrsOf(t, path))
		if entry.Type().IsRegular() {
			f, err := os.Open(path)
			check(t, err)
			defer f.Close()
			content, err := io.ReadAll(io.LimitReader(f, 100))
			check(t, err)
			text += fmt.Sprintf(" %d %q", s.Size, content)
		}
		found[name] = text
		return nil
	}))
	return found
}

func xattrsOf(t testing.TB, path string) (all []string) {
	list, value := make([]byte, 4096), make([]byte, 4096)
	n, err := unix.Llistxattr(path, list)
	check(t, err)
	for _, name := range strings.FieldsFunc(string(list[:n]), func(r rune) bool { return r == 0 }) {
		n, err := unix.Lgetxattr(path, name, value)
		check(t, err)
		all = append(all, fmt.Sprintf("%s=%x", name, value[:n]))
	}
	slices.Sort(all)
	return all
}

func expectSame(t testing.TB, got, want map[string]string) {
	t.Helper()
	for name := range maps.Keys(want) {
		if got[name] != want[name] {
			t.Errorf("%q is\n%s, want\n%s", name, got[name], want[name])
		}
	}
	if len(got) != len(want) {
		t.Errorf("the files are %q", slices.Sorted(maps.Keys(got)))
	}
}

// acl lets the owner only read, and names the present user besides. See linux/posix_acl_xattr.h.
func acl() []byte {
	b := binary.LittleEndian.AppendUint32(nil, 2)
	const noID = 1<<32 - 1
	user := uint32(os.Getuid())
	for _, e := range [][3]uint32{{1, 5, noID}, {2, 7, user}, {4, 0, noID}, {16, 5, noID}, {32, 0, noID}} {
		b = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(b, e[0]|e[1]<<16), e[2])
	}
	return b
}

// capability is CAP_NET_RAW, permitted and effective.
var capability = []byte{1, 0, 0, 2, 0, 0x20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}

// addPrivileged adds what only the host's root can make.
func addPrivileged(t *testing.T, root string) {
	check(t, unix.Mknod(root+"/char", unix.S_IFCHR|0o640, int(unix.Mkdev(240, 70000))))
	check(t, unix.Mknod(root+"/block", unix.S_IFBLK|0o600, int(unix.Mkdev(241, 1))))
	for i, name := range []string{"", "dir", "setuid", "link", "fifo", "char", "linked"} {
		check(t, os.Lchown(filepath.Join(root, name), 1000+i, 4_000_000_000))
		check(t, unix.Lsetxattr(filepath.Join(root, name), "trusted.note", []byte(name), 0))
	}
}

func makeEverything(t *testing.T, root string) {
	write(t, root, "dir/plain", "dir/sub/file", "setuid", "linked", "shut/file")
	write(t, root, "-\n\xff\\ *", strings.Repeat("é", 127))
	check(t, os.WriteFile(root+"/empty", nil, 0o600))
	check(t, os.Mkdir(root+"/hollow", 0o700))
	check(t, os.Symlink("/no/such\xfe", root+"/link"))
	check(t, os.Symlink(strings.Repeat("t", 4095), root+"/long-link"))
	check(t, unix.Mkfifo(root+"/fifo", 0o620))
	check(t, unix.Mknod(root+"/socket", unix.S_IFSOCK|0o777, 0))
	for name, other := range map[string]string{"dir/sub/a": "linked", "z": "linked", "fifo2": "fifo", "link2": "link"} {
		check(t, os.Link(root+"/"+other, root+"/"+name))
	}
	if ids, _ := os.ReadFile("/proc/self/uid_map"); os.Getuid() == 0 && bytes.Contains(ids, []byte("4294967295")) {
		addPrivileged(t, root)
	}
	for _, name := range []string{"", "dir", "dir/plain", "linked"} {
		check(t, unix.Setxattr(filepath.Join(root, name), "user.empty", nil, 0))
		check(t, unix.Setxattr(filepath.Join(root, name), "user.\xff", bytes.Repeat([]byte{0, 1}, 500), 0))
	}
	// These come after the files, which so have none to inherit.
	check(t, unix.Setxattr(root+"/dir", defaultACL, acl(), 0))
	check(t, unix.Setxattr(root, defaultACL, acl(), 0))
	check(t, unix.Setxattr(root+"/linked", accessACL, acl(), 0))
	for name, mode := range map[string]uint32{"": 0o1777, "dir": 0o2750, "setuid": 0o6755, "shut": 0o500} {
		check(t, unix.Chmod(filepath.Join(root, name), mode))
	}
	if os.Getuid() == 0 {
		check(t, unix.Setxattr(root+"/setuid", "security.capability", capability, 0))
	}
	for i, name := range []string{"", "dir", "dir/plain", "link", "fifo", "linked"} { // from 1906 to 2286
		times := []unix.Timespec{{Sec: 1 << 32, Nsec: 7}, {Sec: int64(i)*2_400_000_000 - 2e9, Nsec: int64(i) + 5}}
		check(t, unix.UtimesNanoAt(unix.AT_FDCWD, filepath.Join(root, name), times, unix.AT_SYMLINK_NOFOLLOW))
	}
}

func testEverything(t *testing.T) {
	from := t.TempDir()
	makeEverything(t, from)
	to := copyTree(t, from)
	var stat unix.Stat_t
	check(t, unix.Stat(to+"/dir/plain", &stat))
	if stat.Atim != (unix.Timespec{Sec: 1 << 32, Nsec: 7}) {
		t.Errorf("a file was last read at %v", stat.Atim)
	}
	expectSame(t, survey(t, to), survey(t, from))
	check(t, os.Chmod(from+"/shut", 0o700)) // so that any user can remove it
	check(t, os.Chmod(to+"/shut", 0o700))
}

// With other owners and devices, if the user is root.
func TestEverythingComesBackAsItWas(t *testing.T) { testEverything(t) }

// With capabilities, whoever the user is.
func TestEverythingComesBackInAUserNamespace(t *testing.T) {
	if inOwnMounts(t) {
		testEverything(t)
	}
}

func TestHolesStayHoles(t *testing.T) {
	from := t.TempDir()
	f, err := os.Create(from + "/sparse")
	check(t, err)
	defer f.Close()
	offsets := []int64{1 << 20, 1<<32 - 2, 1 << 39}
	for _, offset := range offsets {
		_, err := f.WriteAt([]byte("data"), offset)
		check(t, err)
	}
	check(t, f.Truncate(1<<40))
	copied, err := os.Open(copyTree(t, from) + "/sparse")
	check(t, err)
	defer copied.Close()
	var stat unix.Stat_t
	check(t, unix.Fstat(int(copied.Fd()), &stat))
	if stat.Size != 1<<40 || stat.Blocks*512 > 8<<20 {
		t.Errorf("the copy has %d bytes in %d sectors", stat.Size, stat.Blocks)
	}
	for _, offset := range offsets {
		got := make([]byte, 6)
		if _, err := copied.ReadAt(got, offset-1); err != nil || string(got) != "\x00data\x00" {
			t.Errorf("at %d it has %q: %v", offset, got, err)
		}
	}
}

// own gives entries to the user, who could give them to nobody else.
func own(steps ...step) []step {
	for _, s := range steps {
		if s.entry != nil && s.entry.UID == 0 {
			s.entry.UID, s.entry.GID, s.entry.Mode = uint32(os.Getuid()), uint32(os.Getgid()), s.entry.Mode|0o600
		}
	}
	return steps
}

func extract(ctx context.Context, dir string, steps ...step) error {
	return Extract(ctx, dir, bytes.NewReader(unchecked(own(steps...)...)))
}

// beside returns an empty directory, and one beside it that must not change.
func beside(t *testing.T) (root, outside string) {
	parent := t.TempDir()
	root, outside = parent+"/root", parent+"/outside"
	check(t, os.Mkdir(root, 0o700))
	write(t, outside, "kept", "sub/kept")
	before := survey(t, outside)
	t.Cleanup(func() { expectSame(t, survey(t, outside), before) })
	return root, outside
}

func TestABadTreeWritesNothingOutside(t *testing.T) {
	open := -1
	for name := range badTrees("") {
		root, outside := beside(t)
		if err := extract(t.Context(), root, badTrees(outside)[name]...); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
		if open >= 0 && openFiles(t) != open {
			t.Errorf("%s leaves files open", name)
		}
		open = openFiles(t)
	}
}

func TestALinksMetadataAndHardLinksDoNotReachItsTarget(t *testing.T) {
	root, outside := beside(t)
	pointer := Entry{Path: "a", Kind: Symlink, Mode: 0o4777, Target: outside + "/kept", LinkGroup: 1}
	second, impostor := pointer, Entry{Path: "c", Kind: Regular, Size: 1, LinkGroup: 1}
	second.Path = "b"
	check(t, extract(t.Context(), root, dir(""), entry(pointer), entry(second), entry(impostor), data(0, "x")))
	if content, err := os.ReadFile(root + "/c"); string(content) != "x" {
		t.Errorf("a file in a link's group holds %q: %v", content, err)
	}

	root, outside = beside(t)
	pointer.Target, pointer.Xattrs = outside+"/kept", []Xattr{{"user.a", "x"}}
	if err := extract(t.Context(), root, dir(""), entry(pointer)); !errors.Is(err, unix.EPERM) {
		t.Errorf("an attribute that no link can have: %v", err)
	}
}

func TestHardLinksThatDisagreeKeepTheirOwnData(t *testing.T) {
	root := t.TempDir()
	member := func(path string, mtime int64) step {
		return entry(Entry{Path: path, Kind: Regular, Size: 3, Mtime: Time{Sec: mtime}, LinkGroup: 9})
	}
	check(t, extract(t.Context(), root, dir(""), member("a", 1), data(0, "old"), member("b", 2), data(0, "new")))
	for name, want := range map[string]string{"a": "old", "b": "new"} {
		if got, err := os.ReadFile(root + "/" + name); string(got) != want {
			t.Errorf("%s holds %q: %v", name, got, err)
		}
	}
}

func TestAFileMayHaveAsManyLinksAsExt4Allows(t *testing.T) {
	const most = 65000
	root, steps := t.TempDir(), []step{dir("")}
	for i := range most {
		steps = append(steps, entry(Entry{Path: fmt.Sprintf("%05d", i), Kind: Regular, LinkGroup: 1}))
	}
	check(t, extract(t.Context(), root, steps...))
	var stat unix.Stat_t
	check(t, unix.Stat(root+"/64999", &stat))
	if stat.Nlink != most {
		t.Errorf("it has %d links", stat.Nlink)
	}
}

func TestExtractTakesOnlyAnEmptyDirectoryAndInheritsNothing(t *testing.T) {
	root, outside := beside(t)
	if err := extract(t.Context(), outside, dir("")); !errors.Is(err, unix.ENOTEMPTY) {
		t.Errorf("one that is not empty: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := extract(ctx, root, dir(""), file("a", 0)); !errors.Is(err, context.Canceled) {
		t.Errorf("after a cancellation: %v", err)
	}
	check(t, unix.Setxattr(root, defaultACL, acl(), 0))
	check(t, extract(t.Context(), root, dir(""), file("a", 0)))
	if all := slices.Concat(xattrsOf(t, root), xattrsOf(t, root+"/a")); strings.Contains(fmt.Sprint(all), "acl") {
		t.Errorf("the attributes are %q", all)
	}
}

func FuzzExtract(f *testing.F) {
	for _, steps := range badTrees("../outside") {
		f.Add(unchecked(own(steps...)...))
	}
	f.Add(unchecked(own(dir(""), dir("a"), file("a/b", 9), data(3, "abc"), link("c", "../outside"))...))
	f.Fuzz(func(t *testing.T, stream []byte) {
		root, _ := beside(t)
		if Extract(t.Context(), root, bytes.NewReader(stream)) != nil {
			return
		}
		var sent recorder
		check(t, Read(bytes.NewReader(stream), &sent))
		sent = slices.DeleteFunc(sent, func(s step) bool { return s.entry == nil })
		if got := pathsOf(t, root); len(got) != len(sent) {
			t.Errorf("%d entries made %q", len(sent), got)
		}
	})
}
