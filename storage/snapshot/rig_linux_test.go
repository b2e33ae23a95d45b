package snapshot

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/packs"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

// Only root can watch a whole filesystem. For others, the first of these is the same as the second.
var reaches = map[string]reach{"filesystem": wholeFilesystem, "directories": eachDirectory, "no events": nothing}

func forEachReach(t *testing.T, test func(t *testing.T, r *rig)) {
	for name, reach := range reaches {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.reach = reach
			test(t, r)
		})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func random(size int) []byte {
	data := make([]byte, size)
	must(rand.NewChaCha8([32]byte{0: byte(rand.Int()), 1: byte(rand.Int()), 2: byte(rand.Int())}).Read(data))
	return data
}

// A shelf keeps packs in memory.
type shelf struct {
	mu    sync.Mutex
	packs map[[sha256.Size]byte][]byte
	bytes int
	err   error
}

func (s *shelf) Put(_ context.Context, pack []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.packs[sha256.Sum256(pack)] = append([]byte(nil), pack...)
		s.bytes += len(pack)
	}
	return s.err
}

func (s *shelf) read(_ context.Context, pack packs.Info, offset int64, into []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	data, ok := s.packs[pack.Sum]
	if !ok {
		return fs.ErrNotExist
	}
	copy(into, data[offset:])
	return nil
}

// A rig captures volumes, and compares what they restore to with what they held during the pause.
type rig struct {
	t        *testing.T
	dirs     []string
	state    string
	key      *age.X25519Identity
	shelf    *shelf
	reach    reach
	settle   time.Duration
	keepFree int64

	// stop and resume act on the processes in pids. By default that is the test, which does nothing meanwhile.
	pids         []int
	stop, resume func() error
	// onListing is called before the processes are looked at while they run.
	onListing func()
	// afterLook is called in the pause, after the truth has been noted.
	afterLook func()
	limit     time.Duration

	// These tell of the last capture. read is the bytes that it read in all, and readInPause those during the pause.
	truth             []map[string]string
	pauses            int
	read, readInPause int64
}

func newRig(t *testing.T) *rig {
	return &rig{
		t:        t,
		dirs:     []string{tempDirIn(t, provingDir())},
		state:    t.TempDir(),
		key:      must(age.GenerateX25519Identity()),
		shelf:    &shelf{packs: map[[sha256.Size]byte][]byte{}},
		reach:    wholeFilesystem,
		settle:   settleTime,
		keepFree: 1,
		pids:     []int{os.Getpid()},
	}
}

// provingDir returns a place for temporary files on ext4 or XFS, or "" if the machine has none.
var provingDir = sync.OnceValue(func() string {
	cache, _ := os.UserCacheDir()
	for _, dir := range []string{os.TempDir(), "/var/tmp", cache} {
		var stat unix.Statfs_t
		if unix.Statfs(dir, &stat) == nil && unix.Access(dir, unix.W_OK) == nil &&
			(stat.Type == unix.EXT4_SUPER_MAGIC || stat.Type == unix.XFS_SUPER_MAGIC) {
			return dir
		}
	}
	return ""
})

func hasProofs() bool { return provingDir() != "" }

func tempDirIn(t *testing.T, parent string) string {
	dir := must(os.MkdirTemp(parent, "snapshot")) //nolint:usetesting // its filesystem matters
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// wantSpared checks that no more than most bytes were read. Without proofs that would be wrong, and more must be.
func (r *rig) wantSpared(what string, read, most int64) {
	r.t.Helper()
	if (read <= most) != hasProofs() {
		r.t.Errorf("%s read %d bytes; the limit is %d with proofs, and the volume has them: %v",
			what, read, most, hasProofs())
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.dirs[0], name) }

func (r *rig) write(name string, data []byte) {
	check(os.MkdirAll(filepath.Dir(r.path(name)), 0o755))
	check(os.WriteFile(r.path(name), data, 0o644))
}

func (r *rig) open(name string) *os.File {
	file := must(os.OpenFile(r.path(name), os.O_RDWR|os.O_CREATE, 0o644))
	r.t.Cleanup(func() { file.Close() })
	return file
}

func (r *rig) patch(name string, offset int64, data []byte) {
	file := r.open(name)
	must(file.WriteAt(data, offset))
	check(file.Close())
}

// mapFile leaves no descriptor open.
func mapFile(path string) []byte {
	file := must(os.OpenFile(path, os.O_RDWR, 0))
	defer file.Close()
	size := int(must(file.Stat()).Size())
	return must(unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
}

// nextTick waits until the clock that files get their times from has moved on.
func nextTick() { time.Sleep(30 * time.Millisecond) }

// once makes a change that the next pause is the first to see.
func (r *rig) once(change func()) {
	r.stop = func() error {
		r.stop = nil
		change()
		return nil
	}
}

// bytesRead counts what this process has read, by the kernel's account.
func bytesRead() (n int64) {
	must(fmt.Sscanf(string(must(os.ReadFile("/proc/self/io"))), "rchar: %d", &n))
	return n
}

func (r *rig) Pause(context.Context) (Paused, error) {
	r.pauses++
	if r.stop != nil {
		if err := r.stop(); err != nil {
			return Paused{}, err
		}
	}
	r.truth, r.read = nil, r.read+bytesRead()
	for _, dir := range r.dirs {
		r.truth = append(r.truth, describe(dir))
	}
	r.read -= bytesRead()
	if r.afterLook != nil {
		r.afterLook()
	}
	before, start := bytesRead(), time.Now()
	paused := Paused{PIDs: r.pids, Resume: func() error {
		r.readInPause = bytesRead() - before
		if r.resume == nil {
			return nil
		}
		return r.resume()
	}}
	if r.limit != 0 {
		paused.Deadline = start.Add(r.limit)
	}
	return paused, nil
}

func (r *rig) try(ctx context.Context) []Result {
	var volumes []Volume
	for i, dir := range r.dirs {
		state := filepath.Join(r.state, fmt.Sprint(i))
		writer := must(packs.OpenWriter(filepath.Join(state, "packs"), packs.Options{
			Destination: "shelf",
			Recipient:   r.key.Recipient(),
			Sink:        r.shelf,
			Usable:      func(pack packs.Info, _ time.Time) bool { return r.shelf.read(ctx, pack, 0, nil) == nil },
		}))
		defer writer.Close()
		volumes = append(volumes, Volume{Dir: dir, StateDir: state, Writer: writer, KeepFree: r.keepFree})
	}
	r.pauses, r.shelf.bytes, r.read = 0, 0, -bytesRead()
	defer func() { r.read += bytesRead() }()
	g := group{pauser: r, processes: r.processes, reach: r.reach, settle: r.settle, worthWaiting: largeFile}
	return g.take(ctx, volumes, nil)
}

func (r *rig) processes() ([]int, error) {
	if r.onListing != nil {
		r.onListing()
	}
	return r.pids, nil
}

// capture returns the directories that the volumes were restored to.
func (r *rig) capture() (restored []string) {
	r.t.Helper()
	for i, result := range r.try(r.t.Context()) {
		restored = append(restored, r.verify(i, result))
	}
	return restored
}

func (r *rig) verify(volume int, result Result) string {
	r.t.Helper()
	if result.Err != nil {
		r.t.Fatalf("volume %d: %v", volume, result.Err)
	}
	dir, ctx := r.t.TempDir(), r.t.Context()
	in, out := io.Pipe()
	defer in.Close()
	go func() {
		reader := packs.NewReader(result.Packs, r.shelf.read, r.key)
		out.CloseWithError(catalog.Read(ctx, reader, result.Root, filetree.NewWriter(out), nil))
	}()
	if err := filetree.Extract(ctx, dir, in); err != nil {
		r.t.Fatal(err)
	}
	if diff := cmp.Diff(r.truth[volume], describe(dir)); diff != "" {
		r.t.Fatalf("volume %d is not as it was in the pause (-was +restored):\n%s", volume, diff)
	}
	if want := int64(len(r.truth[volume]) - 1); result.Files != want {
		r.t.Errorf("the result counts %d files, and there are %d", result.Files, want)
	}
	return dir
}

// describe uses nothing of the packages under test.
func describe(root string) map[string]string {
	files, firstName := map[string]string{}, map[uint64]string{}
	_ = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		name, stat := path[len(root):], info.Sys().(*syscall.Stat_t)
		if _, ok := firstName[stat.Ino]; !ok {
			firstName[stat.Ino] = name
		}
		text := fmt.Sprint(info.Mode(), " ", info.ModTime().UnixNano(), " is ", firstName[stat.Ino])
		if info.Mode().IsRegular() {
			text += fmt.Sprintf(" %d bytes %x", info.Size(), sha256.Sum256(must(os.ReadFile(path))))
		} else if info.Mode()&fs.ModeSymlink != 0 {
			text += " -> " + must(os.Readlink(path))
		}
		value := make([]byte, 64)
		if n, err := unix.Lgetxattr(path, "user.note", value); err == nil {
			text += " note " + string(value[:n])
		}
		files[name] = text
		return nil
	})
	return files
}
