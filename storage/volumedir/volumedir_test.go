package volumedir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/storage/filetree"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// streamOf returns a tree with the file "data", and so many empty ones.
func streamOf(t *testing.T, content string, empty int) *bytes.Buffer {
	var stream bytes.Buffer
	w := filetree.NewWriter(&stream)
	e := filetree.Entry{Kind: filetree.Directory, Mode: 0o750, UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}
	check(t, w.Entry(e))
	e.Path, e.Kind, e.Size = "data", filetree.Regular, int64(len(content))
	check(t, w.Entry(e))
	check(t, w.Data(0, []byte(content)))
	for i := range empty {
		e.Path, e.Size = fmt.Sprintf("empty-%06d", i), 0
		check(t, w.Entry(e))
	}
	check(t, w.Close())
	return &stream
}

// withVolume returns a disk that has the volume "db".
func withVolume(t *testing.T, path string) Dir {
	check(t, os.Mkdir(path+"/db", 0o777))
	check(t, os.WriteFile(path+"/db/data", []byte("old"), 0o644))
	check(t, os.WriteFile(path+"/db.json", []byte("old record"), 0o600))
	return Dir{Path: path}
}

// contents maps each name on a disk to a record's text, or a volume's data.
type contents map[string]string

var (
	untouched = contents{"db": "old", "db.json": "old record"}
	replacing = Request{
		Name:           "db",
		Size:           1 << 30,
		Record:         []byte("new record"),
		ReplacedName:   "was",
		ReplacedRecord: []byte("its record"),
	}
	replaced = contents{"db": "new", "db.json": "new record", "was": "old", "was.json": "its record"}
	adding   = Request{Name: "web", Size: 1 << 30, Record: []byte("new record")}
	added    = contents{"db": "old", "db.json": "old record", "web": "new", "web.json": "new record"}
)

func expect(t *testing.T, d Dir, want contents) {
	t.Helper()
	entries, err := os.ReadDir(d.Path)
	check(t, err)
	got := contents{}
	for _, entry := range entries {
		path := d.path(entry.Name())
		if entry.IsDir() {
			path += "/data"
		}
		text, _ := os.ReadFile(path) // a work directory has none
		got[entry.Name()] = string(text)
	}
	if !maps.Equal(got, want) {
		t.Errorf("the disk has %.40q, want %q", got, want)
	}
}

func TestAVolumeIsAddedOrReplaced(t *testing.T) {
	for name, c := range map[string]struct {
		request Request
		want    contents
	}{
		"added":    {adding, added},
		"replaced": {replacing, replaced},
		"replaced, with no records": {
			Request{Name: "db", Size: 1, ReplacedName: "was"},
			contents{"db": "new", "db.json": "old record", "was": "old", "was.json": "old record"},
		},
		"nothing to replace": {
			Request{Name: "web", Size: 1, Record: adding.Record, ReplacedName: "was", ReplacedRecord: []byte("x")},
			added,
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := withVolume(t, t.TempDir())
			did, err := d.Restore(t.Context(), c.request, streamOf(t, "new", 0))
			if err != nil || did != (c.request.Name == "db") {
				t.Errorf("replaced: %t, %v", did, err)
			}
			expect(t, d, c.want)
			if info, err := os.Stat(d.path(c.request.Name)); err != nil || info.Mode().Perm() != 0o750 ||
				info.ModTime().Unix() != 0 {
				t.Errorf("its root is %+v: %v", info, err)
			}
		})
	}
}

// unread fails the test if a restore gets as far as its stream.
type unread struct{ t *testing.T }

func (u unread) Read([]byte) (int, error) {
	u.t.Error("the stream was read")
	return 0, io.EOF
}

func TestABadRequestIsRefusedBeforeItsStream(t *testing.T) {
	d := withVolume(t, t.TempDir())
	for _, c := range []struct {
		request Request
		want    error
	}{
		{Request{Name: "db", Size: 1}, ErrExists},
		{Request{Name: "web", Size: 1, ReplacedName: "db"}, ErrExists},
		{Request{Name: "db", Size: 1, ReplacedName: "db"}, ErrInvalid},
		{Request{Name: "db", Size: 1, ReplacedName: "../was"}, ErrInvalid},
		{Request{Name: "", Size: 1}, ErrInvalid},
		{Request{Name: "..", Size: 1}, ErrInvalid},
		{Request{Name: "db/inner", Size: 1}, ErrInvalid},
		{Request{Name: "web\n", Size: 1}, ErrInvalid},
		{Request{Name: "web.json", Size: 1}, ErrInvalid},
		{Request{Name: "web.new", Size: 1}, ErrInvalid},
		{Request{Name: strings.Repeat("n", MaxName+1), Size: 1}, ErrInvalid},
		{Request{Name: "web"}, ErrInvalid},
		{Request{Name: "web", Size: 1, Record: make([]byte, MaxRecord+1)}, ErrInvalid},
		{Request{Name: "web", Size: 1 << 60, Expected: Space{Bytes: 1 << 60}}, ErrNoRoom},
	} {
		if _, err := d.Restore(t.Context(), c.request, unread{t}); !errors.Is(err, c.want) {
			t.Errorf("%.20q: %v, want %v", c.request.Name, err, c.want)
		}
	}
	expect(t, d, untouched)
}

func TestHolesAndHardLinksInAnEstimateRefuseNothing(t *testing.T) {
	d, request := withVolume(t, t.TempDir()), adding
	request.Size, request.Expected = 1<<20, Space{1 << 60, 1 << 60}
	_, err := d.Restore(t.Context(), request, streamOf(t, "new", 0))
	check(t, err)
	expect(t, d, added)
}

func TestAReplacementThatIsRepeatedLosesNothing(t *testing.T) {
	d := withVolume(t, t.TempDir())
	_, err := d.Restore(t.Context(), replacing, streamOf(t, "new", 0))
	check(t, err)
	if _, err := d.Restore(t.Context(), replacing, unread{t}); !errors.Is(err, ErrExists) {
		t.Errorf("the second time: %v", err)
	}
	expect(t, d, replaced)
}

func TestAStreamThatIsCutShortChangesNothing(t *testing.T) {
	d, stream := withVolume(t, t.TempDir()), streamOf(t, "new", 3)
	stream.Truncate(stream.Len() - 1)
	if _, err := d.Restore(t.Context(), replacing, stream); !errors.Is(err, filetree.ErrTruncated) {
		t.Errorf("the error is %v", err)
	}
	expect(t, d, untouched)
}

// atEnd is a reader that does something, and is empty.
type atEnd func()

func (do atEnd) Read([]byte) (int, error) {
	do()
	return 0, io.EOF
}

func TestARunningRestoreIsNeitherListedNorSwept(t *testing.T) {
	d := withVolume(t, t.TempDir())
	var listed []Volume
	_, err := d.Restore(t.Context(), adding, io.MultiReader(streamOf(t, "new", 0), atEnd(func() {
		check(t, Sweep(d.Path))
		var err error
		listed, err = d.List()
		check(t, err)
	})))
	check(t, err)
	if got := fmt.Sprintf("%s", listed); got != "[{db old record}]" {
		t.Errorf("the list was %s", got)
	}
	expect(t, d, added)
}

func TestADirectoryThatAppearsMeanwhileIsNotOverwritten(t *testing.T) {
	for name, request := range map[string]Request{"web": adding, "was": replacing} {
		d := withVolume(t, t.TempDir())
		appear := atEnd(func() { check(t, os.Mkdir(d.path(name), 0o777)) }) // a plain rename would replace it
		_, err := d.Restore(t.Context(), request, io.MultiReader(streamOf(t, "new", 0), appear))
		if !errors.Is(err, ErrExists) {
			t.Errorf("%s: %v", name, err)
		}
		expect(t, d, contents{"db": "old", "db.json": "old record", name: ""})
	}
}

func TestACancelledRestoreChangesNothingAndIsSwept(t *testing.T) {
	d := withVolume(t, t.TempDir())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := d.Restore(ctx, replacing, io.MultiReader(streamOf(t, "new", 0), atEnd(cancel)))
	if !errors.Is(err, context.Canceled) {
		t.Errorf("the error is %v", err)
	}
	check(t, Sweep(d.Path))
	expect(t, d, untouched)
}

// stepsOf returns each step of a restore that changes a name. The one at the index decisive puts the volume in place.
func stepsOf(t *testing.T, d Dir, w work, request Request) (steps []func() error, decisive int) {
	replaces := request.ReplacedName != ""
	move := func(from, to string) func() error {
		return func() error { return os.Rename(w.path(from), d.path(to)) }
	}
	steps = []func() error{
		func() error { return d.build(t.Context(), w, request.Size, streamOf(t, "new", 0)) },
		func() error { return d.prepare(w, request, replaces) },
		func() error { _, err := d.commit(w, request); return err },
		move(recordName, request.Name+RecordSuffix),
	}
	if replaces {
		steps = append(steps, move(treeName, "was"), move(replacedRecordName, "was.json"))
	}
	return append(steps, func() error { return os.Remove(w.path(planName)) }), 2
}

func TestARestoreThatDiesAtAnyStepIsFinishedOrDiscarded(t *testing.T) {
	for _, c := range []struct {
		request Request
		done    contents
	}{{adding, added}, {replacing, replaced}} {
		for taken, last := 0, false; !last; taken++ {
			d := withVolume(t, t.TempDir())
			w, err := newWork(d.Path)
			check(t, err)
			steps, decisive := stepsOf(t, d, w, c.request)
			for _, step := range steps[:taken] {
				check(t, step())
			}
			w.unlock()
			last = taken == len(steps)

			_, err = d.List()
			check(t, err)
			if taken > decisive {
				expect(t, d, c.done)
			} else {
				expect(t, d, untouched)
			}
		}
	}
}

func TestAReplacedVolumeIsNeverSweptAway(t *testing.T) {
	for name, hinder := range map[string]func(Dir, work) error{
		"a damaged plan": func(_ Dir, w work) error { return os.Truncate(w.path(planName), 5) },
		"a taken name":   func(d Dir, _ work) error { return os.Mkdir(d.path("was"), 0o777) },
	} {
		d := withVolume(t, t.TempDir())
		w, err := newWork(d.Path)
		check(t, err)
		steps, decisive := stepsOf(t, d, w, replacing)
		for _, step := range steps[:decisive+1] {
			check(t, step())
		}
		w.unlock()
		check(t, hinder(d, w))
		if err := Sweep(d.Path); err == nil || !strings.Contains(err.Error(), filepath.Base(w.dir)) {
			t.Errorf("with %s, the error is %v", name, err)
		}
		if old, err := os.ReadFile(w.path(treeName) + "/data"); string(old) != "old" {
			t.Errorf("with %s, the old volume holds %q: %v", name, old, err)
		}
		_, err = d.Restore(t.Context(), adding, streamOf(t, "new", 0))
		check(t, err)
	}
}

// smallDisk returns a filesystem of 8 MiB and 1,000 inodes. If it returns "", it has run the test again in a mount
// namespace, and the caller has only to return.
func smallDisk(t *testing.T) string {
	const variable = "KEELSON_TEST_OWN_MOUNTS"
	if os.Getenv(variable) != "" {
		dir := t.TempDir()
		check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=8m,nr_inodes=1000"))
		t.Cleanup(func() { check(t, unix.Unmount(dir, 0)) }) // fails if a file is still open
		return dir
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
	return ""
}

func TestARestoreStopsAtTheDisksReserve(t *testing.T) {
	path := smallDisk(t)
	if path == "" {
		return
	}
	d := withVolume(t, path)
	d.Reserve = func(total Space) Space { return Space{total.Bytes / 2, total.Files / 2} }
	// Each would fit the disk, and neither says how large it is.
	for _, stream := range []io.Reader{streamOf(t, strings.Repeat("x", 5<<20), 0), streamOf(t, "x", 600)} {
		if _, err := d.Restore(t.Context(), replacing, stream); !errors.Is(err, ErrNoRoom) {
			t.Errorf("the error is %v", err)
		}
		expect(t, d, untouched)
	}
	_, err := d.Restore(t.Context(), replacing, streamOf(t, strings.Repeat("x", 3<<20), 400))
	check(t, err)
}

func TestADiskThatOthersFillGivesAClearErrorAndLosesNothing(t *testing.T) {
	path := smallDisk(t)
	if path == "" {
		return
	}
	d := withVolume(t, path)
	fill := atEnd(func() {
		if err := os.WriteFile(path+"/db/filler", make([]byte, 8<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("filling the disk: %v", err)
		}
	})
	for _, left := range []int{1 << 19, 0} { // in the midst of the data, and before the records
		stream := streamOf(t, strings.Repeat("x", 1<<20), 0).Bytes()
		cut := len(stream) - left
		r := io.MultiReader(bytes.NewReader(stream[:cut]), fill, bytes.NewReader(stream[cut:]))
		if _, err := d.Restore(t.Context(), replacing, r); !errors.Is(err, ErrNoRoom) || !errors.Is(err, unix.ENOSPC) {
			t.Errorf("the error is %v", err)
		}
		expect(t, d, untouched)
		check(t, os.Remove(path+"/db/filler"))
	}
}

func TestNoVolumeAppearsWithoutItsQuota(t *testing.T) {
	path := smallDisk(t)
	if path == "" {
		return
	}
	d := withVolume(t, path)
	d.Quotas = true // which tmpfs cannot give
	if _, err := d.Restore(t.Context(), adding, unread{t}); err == nil {
		t.Error("it was restored")
	}
	expect(t, d, untouched)
}
