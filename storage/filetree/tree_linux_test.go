package filetree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// inOwnMounts reports whether the test is root, with a mount namespace of its own. If not, it runs the test again so,
// and the caller has only to return.
func inOwnMounts(t *testing.T) bool {
	const variable = "KEELSON_TEST_OWN_MOUNTS"
	if os.Getenv(variable) != "" {
		return true
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	return false
}

func openTree(t testing.TB, dir string) *Tree {
	t.Helper()
	tree, err := Open(dir, t.TempDir())
	check(t, err)
	t.Cleanup(func() { tree.Close() })
	return tree
}

// write makes files that hold their own path, with the directories above them.
func write(t testing.TB, dir string, paths ...string) {
	t.Helper()
	for _, path := range paths {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, path)), 0o755))
		check(t, os.WriteFile(filepath.Join(dir, path), []byte(path), 0o644))
	}
}

func collect(paths *[]string) func(*Item) error {
	return func(item *Item) error {
		*paths = append(*paths, item.Path)
		return nil
	}
}

func pathsOf(t testing.TB, dir string) (paths []string) {
	t.Helper()
	check(t, openTree(t, dir).Walk(t.Context(), "", collect(&paths)))
	return paths
}

func expectPaths(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("the paths are %q, want %q", got, want)
	}
}

func openFiles(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	check(t, err)
	return len(entries)
}

func heapSize() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAWalkIsSortedAndCanBeOfAPart(t *testing.T) {
	root := t.TempDir()
	write(t, root, "b", "a.b", "a/z", "a/b/c", "\xff")
	tree := openTree(t, root)
	open := openFiles(t)
	var all, below, listed, skipped []string
	check(t, tree.Walk(t.Context(), "", collect(&all)))
	expectPaths(t, all, "", "a", "a/b", "a/b/c", "a/z", "a.b", "b", "\xff")
	check(t, tree.Walk(t.Context(), "a/b", collect(&below)))
	expectPaths(t, below, "a/b", "a/b/c")
	check(t, tree.List(t.Context(), "a", collect(&listed)))
	expectPaths(t, listed, "a/b", "a/z")
	check(t, tree.Walk(t.Context(), "", func(item *Item) error {
		if skipped = append(skipped, item.Path); item.Path == "a" {
			return fs.SkipDir
		}
		return nil
	}))
	expectPaths(t, skipped, "", "a", "a.b", "b", "\xff")

	ctx, cancel := context.WithCancel(t.Context())
	err := tree.Walk(ctx, "", func(item *Item) error {
		if item.Path == "a/b" {
			cancel()
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) || openFiles(t) != open {
		t.Errorf("a walk that was cancelled: %v, with %d more open files", err, openFiles(t)-open)
	}
}

func TestAWalkListsADirectoryAfterItsVisitAndLeavesOutWhatHasVanished(t *testing.T) {
	root := t.TempDir()
	write(t, root, "a/x", "b/x", "c/x")
	var paths []string
	check(t, openTree(t, root).Walk(t.Context(), "", func(item *Item) error {
		paths = append(paths, item.Path)
		switch item.Path {
		case "a":
			write(t, root, "a/new")
			return os.RemoveAll(root + "/b")
		case "c":
			return os.RemoveAll(root + "/c")
		}
		return nil
	}))
	expectPaths(t, paths, "", "a", "a/new", "a/x", "c")
}

func TestNoLinkLeadsOutOfATreeAndOnlyRegularFilesAreOpened(t *testing.T) {
	root, outside := t.TempDir(), t.TempDir()
	write(t, outside, "secret")
	write(t, root, "dir/file")
	check(t, os.Symlink(outside, root+"/out"))
	check(t, os.Symlink("dir", root+"/in"))
	check(t, os.Symlink(outside+"/secret", root+"/secret"))
	check(t, unix.Mkfifo(root+"/fifo", 0o666))
	check(t, unix.Setxattr(outside+"/secret", "user.secret", []byte("x"), 0))
	expectPaths(t, pathsOf(t, root), "", "dir", "dir/file", "fifo", "in", "out", "secret")

	tree := openTree(t, root)
	for path, want := range map[string]error{
		"out/secret": fs.ErrNotExist,
		"in/file":    fs.ErrNotExist,
		"dir/file/x": fs.ErrNotExist,
		"missing":    fs.ErrNotExist,
		"secret":     ErrNotRegular,
		"fifo":       ErrNotRegular,
		"dir":        ErrNotRegular,
	} {
		if _, err := tree.OpenFile(path); !errors.Is(err, want) {
			t.Errorf("opening %s: %v", path, err)
		}
	}
	for _, path := range []string{"..", outside, "dir/../dir", "dir/"} {
		if _, _, err := tree.Lookup(path); err == nil {
			t.Errorf("%s was found", path)
		}
	}
	if e, _, err := tree.Lookup("secret"); err != nil || e.Target != outside+"/secret" || len(e.Xattrs) > 0 {
		t.Errorf("the link is %+v: %v", e, err)
	}
	if err := tree.List(t.Context(), "out", collect(new([]string))); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("listing a link: %v", err)
	}
}

func TestAMountIsNotCrossed(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	root, outside := t.TempDir(), t.TempDir()
	write(t, outside, "secret")
	write(t, root, "dir/hidden", "file", "plain")
	for target, source := range map[string]string{root + "/dir": outside, root + "/file": outside + "/secret"} {
		check(t, unix.Mount(source, target, "", unix.MS_BIND, ""))
		t.Cleanup(func() { check(t, unix.Unmount(target, unix.MNT_DETACH)) })
	}
	expectPaths(t, pathsOf(t, root), "", "plain")
	for _, path := range []string{"dir/secret", "file"} {
		if _, err := openTree(t, root).OpenFile(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("opening %s: %v", path, err)
		}
	}
}

func TestSwappingNamesDuringAWalkLeadsNowhereElse(t *testing.T) {
	root, outside := t.TempDir(), t.TempDir()
	check(t, os.WriteFile(outside+"/file", []byte("secret"), 0o644))
	write(t, root, "dir/file", "file", "piped")
	check(t, os.Symlink(outside, root+"/dir-link"))
	check(t, os.Symlink(outside+"/file", root+"/file-link"))
	check(t, unix.Mkfifo(root+"/piped-fifo", 0o666))
	ctx, cancel := context.WithCancel(t.Context())
	var swapper sync.WaitGroup
	defer swapper.Wait()
	defer cancel()
	swap := func() {
		for a, b := range map[string]string{"dir": "dir-link", "file": "file-link", "piped": "piped-fifo"} {
			err := unix.Renameat2(unix.AT_FDCWD, root+"/"+a, unix.AT_FDCWD, root+"/"+b, unix.RENAME_EXCHANGE)
			if err != nil {
				t.Error(err)
			}
		}
	}
	swapper.Go(func() {
		for ctx.Err() == nil {
			swap()
		}
	})
	tree, read := openTree(t, root), 0
	inspect := func(f *File, err error) {
		if errors.Is(err, ErrNotRegular) || errors.Is(err, fs.ErrNotExist) {
			return
		}
		check(t, err)
		defer f.Close()
		read++
		if content, err := io.ReadAll(f); err != nil || string(content) == "secret" || len(content) == 0 {
			t.Fatalf("%s holds %q: %v", f.Name(), content, err)
		}
	}
	for range 300 {
		check(t, tree.Walk(t.Context(), "", func(item *Item) error {
			swap() // also at the worst moment, if the other has no core
			inspect(item.Open())
			inspect(tree.OpenFile(item.Path))
			return nil
		}))
	}
	if read == 0 {
		t.Error("no file was read")
	}
}

func TestReadingLeavesTheTimesOfAccess(t *testing.T) {
	root := t.TempDir()
	write(t, root, "dir/file")
	for _, path := range []string{"dir", "dir/file"} {
		check(t, unix.UtimesNano(root+"/"+path, []unix.Timespec{{Sec: 1}, {Sec: 2}}))
	}
	copyTree(t, root)
	for _, path := range []string{"dir", "dir/file"} {
		if e, _, err := openTree(t, root).Lookup(path); err != nil || e.Atime != (Time{Sec: 1}) {
			t.Errorf("%s was read at %v: %v", path, e.Atime, err)
		}
	}
}

func TestAnOpenFileShowsItsChanges(t *testing.T) {
	root := t.TempDir()
	write(t, root, "file")
	item, err := openTree(t, root).Find("file")
	check(t, err)
	defer item.Close()
	f, err := item.Open()
	check(t, err)
	defer f.Close()
	check(t, os.Rename(root+"/file", root+"/other"))
	check(t, os.Truncate(root+"/other", 0))
	for r, err := range f.Ranges(item.Size) {
		t.Errorf("a file that has become empty has data at %v: %v", r, err)
	}
	before := item.Stamp
	check(t, item.Refresh())
	stamp, err := f.Stamp()
	check(t, err)
	e, again, err := f.Describe()
	check(t, err)
	if before.Size != 4 || stamp.Size != 0 || stamp.Inode != before.Inode || again != stamp || item.Stamp != stamp {
		t.Errorf("the stamps are %+v, then %+v, %+v and %+v", before, stamp, again, item.Stamp)
	}
	if e.Path != "file" || e.Size != 0 {
		t.Errorf("the entry is %+v", e)
	}
}

// fill gives a directory many long names, and returns them sorted.
func fill(t *testing.T, dir string, count int) []string {
	write(t, dir, "0")
	names := []string{"0"}
	for i := range count {
		name := fmt.Sprintf("%x%0240d", uint32(i+1)*2654435761, i)
		check(t, os.Link(dir+"/0", dir+"/"+name))
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

func TestLargeDirectoriesAreSortedOutsideMemory(t *testing.T) {
	root, scratch := t.TempDir(), t.TempDir()
	names := fill(t, root, 3*runSize/256)
	tree, err := Open(root, scratch)
	check(t, err)
	defer tree.Close()
	before, open, seen := heapSize(), openFiles(t), 0
	check(t, tree.List(t.Context(), "", func(item *Item) error {
		if seen == len(names) || item.Path != names[seen] {
			return fmt.Errorf("name %d is %s", seen, item.Path)
		}
		if seen++; seen == 1 && heapSize() > before+runSize/4 {
			return fmt.Errorf("the walk holds %d KiB", (heapSize()-before)>>10)
		}
		return nil
	}))
	if seen != len(names) || openFiles(t) != open {
		t.Errorf("%d of %d names were seen, and %d files stay open", seen, len(names), openFiles(t)-open)
	}

	check(t, os.Remove(scratch)) // so it is empty
	if err := tree.List(t.Context(), "", collect(new([]string))); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with no scratch directory: %v", err)
	}
}

func TestDirectoriesWithinEachOtherShareOneBudget(t *testing.T) {
	root := t.TempDir()
	deepest := ""
	for range 5 { // Each would fit in memory.
		fill(t, filepath.Join(root, deepest), runSize/320)
		deepest = Join(deepest, "+")
	}
	write(t, root, deepest)
	tree, before := openTree(t, root), heapSize()
	err := tree.Walk(t.Context(), "", func(item *Item) error {
		if item.Path != deepest {
			return nil
		}
		if held := heapSize() - before; held > listingBudget+runSize/4 {
			t.Errorf("the walk holds %d KiB", held>>10)
		}
		return io.EOF
	})
	if !errors.Is(err, io.EOF) {
		t.Errorf("the deepest file was not reached: %v", err)
	}
}

// nest makes directories within each other, and returns the path of a file in the last.
func nest(t *testing.T, root, name string, depth int) string {
	fd, err := unix.Open(root, unix.O_PATH, 0)
	check(t, err)
	for range depth {
		next, err := makeDir(fd, name)
		check(t, err)
		check(t, unix.Close(fd))
		fd = next
	}
	defer unix.Close(fd)
	check(t, os.WriteFile(procPath(fd)+"/f", []byte("deep"), 0o644))
	return strings.Repeat(name+"/", depth) + "f"
}

func TestPathsMayBeLongerThanPathMaxUpToTheLimits(t *testing.T) {
	for name, depth := range map[string]int{"abc": MaxDepth - 1, strings.Repeat("n", 255): MaxPath/256 - 1} {
		root, beyond := t.TempDir(), t.TempDir()
		path := nest(t, root, name, depth)
		f, err := openTree(t, copyTree(t, root)).OpenFile(path)
		check(t, err)
		if content, _ := io.ReadAll(f); string(content) != "deep" {
			t.Errorf("the copy holds %q", content)
		}
		f.Close()

		nest(t, beyond, name, depth+1)
		err = openTree(t, beyond).Walk(t.Context(), "", func(*Item) error { return nil })
		if err == nil || errors.Is(err, fs.ErrNotExist) || len(err.Error()) > 400 {
			t.Errorf("beyond the limit: %v", err)
		}
	}
}
