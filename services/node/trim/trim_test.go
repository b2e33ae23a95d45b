package trim

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
)

const mountTable = `1 0 253:1 / /state rw - ext4 /dev/mapper/keelson-state rw
2 0 253:2 / /var rw - ext4 /dev/mapper/keelson-data rw,prjquota
3 0 253:2 /opt /opt rw - ext4 /dev/mapper/keelson-data rw,prjquota
4 0 253:3 / /run/mnt/bulk rw - ext4 /dev/mapper/keelson-disk-bulk rw
5 0 253:4 / /run/mnt/damaged rw - ext4 /dev/mapper/keelson-disk-damaged ro
6 0 8:0 / /run/mnt/of-a-pod rw - ext4 /dev/sda rw
7 0 8:16 / /var/lib/kubelet/pods/a/volume rw - ext4 /dev/sdb rw
`

// A fakeFilesystem takes a second for each call, and like ext4 is larger than it says.
type fakeFilesystem struct {
	mu  sync.Mutex
	err error
	// reached is how far this round has come without a gap.
	reached uint64
	rounds  int
}

const statedSize, realSize = 3<<30 - 1<<20, 3<<30 + 100<<20

func (*fakeFilesystem) size() (uint64, error) { return statedSize, nil }
func (*fakeFilesystem) Close() error          { return nil }

func (f *fakeFilesystem) trim(start, length uint64) (uint64, error) {
	time.Sleep(time.Second)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err != nil {
		return 0, f.err
	}
	if start != f.reached {
		return 0, unix.EINVAL
	}
	if f.reached = start + length; f.reached >= realSize {
		f.reached = 0
		f.rounds++
	}
	return min(length, realSize-start), nil
}

type node struct {
	*graph.Graph
	filesystems map[string]*fakeFilesystem
}

func start(t *testing.T, on bool, errs map[string]error) node {
	n := node{filesystems: map[string]*fakeFilesystem{}}
	for _, path := range []string{"/state", "/var", "/run/mnt/bulk"} {
		n.filesystems[path] = &fakeFilesystem{err: errs[path]}
	}
	trimmer := &trimmer{
		mounts: func() ([]*mountinfo.Info, error) {
			return mountinfo.GetMountsFromReader(strings.NewReader(mountTable), nil)
		},
		open: func(path string) (filesystem, error) {
			if n.filesystems[path] == nil {
				t.Errorf("%s was opened", path)
				return nil, unix.ENOENT
			}
			return n.filesystems[path], nil
		},
	}
	data, mounter := graphtest.Given("data", struct{}{})
	enabled, settings := graphtest.Given("settings", on)
	n.Graph = graphtest.Run(t, mounter, settings, trimmer.service(data, enabled))
	return n
}

// after checks how often /run/mnt/bulk, /state and /var have been trimmed whole.
func (n node) after(t *testing.T, d time.Duration, want ...int) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	var got []int
	for _, path := range slices.Sorted(maps.Keys(n.filesystems)) {
		f := n.filesystems[path]
		f.mu.Lock()
		got = append(got, f.rounds)
		f.mu.Unlock()
	}
	if !slices.Equal(got, want) {
		t.Fatalf("after %s they have been trimmed %v times, want %v", d, got, want)
	}
}

func TestTheNodesOwnFilesystemsAreTrimmedAfterTheBootAndThenWeekly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := start(t, true, nil)
		n.after(t, settle, 0, 0, 0)
		n.after(t, spread+time.Minute, 1, 1, 1)
		n.after(t, 6*24*time.Hour, 1, 1, 1)
		n.after(t, 25*time.Hour, 2, 2, 2)
	})
}

func TestARestartTrimsAtOnceAndRestsBetweenSlices(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := start(t, true, nil)
		n.after(t, time.Second, 0, 0, 0)
		if err := n.Restart(Name); err != nil {
			t.Fatal(err)
		}
		n.after(t, 10*time.Second, 0, 0, 0)
		n.after(t, time.Minute, 1, 1, 1)
	})
}

func TestNothingIsTrimmedIfThatIsTurnedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { start(t, false, nil).after(t, 2*every, 0, 0, 0) })
}

func TestAFailureIsOnlyAWarningAndADiskThatCannotBeTrimmedIsNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := start(t, true, map[string]error{"/state": unix.EIO, "/var": unix.EOPNOTSUPP})
		n.after(t, 2*time.Hour, 1, 0, 0)
		all, _ := n.Statuses()
		s, _ := graph.Find(all, Name)
		if s.State != graph.Running || s.Detail != "cannot trim /state: input/output error" {
			t.Errorf("the service is %+v", s)
		}
	})
}
