package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/packs"
)

const mib = 1 << 20

func (r *rig) fill() {
	r.write("big", random(mib))
	r.write("a/one", random(3000))
	r.write("a/b/two", random(200<<10))
	r.write("a.x/odd\n\xff name", nil)
	r.write("z/three", []byte("three"))
	r.write("linked", random(100))
	check(os.Link(r.path("linked"), r.path("z/link")))
	check(os.Symlink("/etc/passwd", r.path("symlink")))
	check(unix.Mkfifo(r.path("fifo"), 0o600))
	r.patch("sparse", 2*mib, random(5000))
	nextTick()
}

var changesOfAllKinds = map[string]func(r *rig){
	"nothing":   func(*rig) {},
	"overwrite": func(r *rig) { r.patch("big", 300<<10, random(8192)) },
	"append":    func(r *rig) { r.patch("big", mib, random(600<<10)) },
	"truncate":  func(r *rig) { check(os.Truncate(r.path("big"), 123456)) },
	"extend":    func(r *rig) { check(os.Truncate(r.path("big"), 2*mib)) },
	"fill holes": func(r *rig) {
		r.patch("sparse", 4096, random(10))
		r.patch("sparse", mib, random(10))
	},
	"punch a hole": func(r *rig) {
		const punch = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
		check(unix.Fallocate(int(r.open("big").Fd()), punch, 8192, 300<<10))
	},
	"write and put the time back": func(r *rig) {
		before := must(os.Stat(r.path("a/one"))).ModTime()
		r.patch("a/one", 0, random(10))
		check(os.Chtimes(r.path("a/one"), before, before))
	},
	"write through a new mapping": func(r *rig) {
		data := mapFile(r.path("big"))
		data[5000]++
		check(unix.Munmap(data))
	},
	"metadata": func(r *rig) {
		check(os.Chmod(r.path("a/b"), 0o700))
		check(os.Chmod(r.path(""), 0o751))
		check(os.Chmod(r.path("fifo"), 0o644))
		check(unix.Setxattr(r.path("big"), "user.note", []byte("hello"), 0))
		check(unix.Setxattr(r.path("z"), "user.note", []byte("hello"), 0))
	},
	"make":   func(r *rig) { r.write("a/c/d/new", random(700<<10)) },
	"remove": func(r *rig) { check(os.RemoveAll(r.path("a"))) },
	"replace a file": func(r *rig) {
		r.write("tmp", random(3000))
		check(os.Rename(r.path("tmp"), r.path("a/one")))
	},
	"rename a directory, and write in it": func(r *rig) {
		check(os.Rename(r.path("a"), r.path("z/moved")))
		r.patch("z/moved/b/two", 0, random(10))
	},
	"exchange directories": func(r *rig) {
		check(unix.Renameat2(unix.AT_FDCWD, r.path("a"), unix.AT_FDCWD, r.path("z"), unix.RENAME_EXCHANGE))
	},
	"exchange a directory and a link": func(r *rig) {
		check(unix.Renameat2(unix.AT_FDCWD, r.path("a"), unix.AT_FDCWD, r.path("symlink"), unix.RENAME_EXCHANGE))
	},
	"write through one hard link": func(r *rig) { r.patch("z/link", 0, random(10)) },
	"make a hard link":            func(r *rig) { check(os.Link(r.path("a/one"), r.path("z/another"))) },
	"write through a link that is gone again": func(r *rig) {
		check(os.Link(r.path("a/one"), r.path("z/brief")))
		r.patch("z/brief", 0, random(10))
		check(os.Remove(r.path("z/brief")))
	},
	"write through a link in a directory that is gone again": func(r *rig) {
		check(os.Mkdir(r.path("brief"), 0o755))
		check(os.Link(r.path("a/one"), r.path("brief/link")))
		r.patch("brief/link", 0, random(10))
		check(os.RemoveAll(r.path("brief")))
	},
}

func TestAChangeIsCapturedWheneverItIsMade(t *testing.T) {
	for name, change := range changesOfAllKinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			t.Run("just before the pause", func(t *testing.T) {
				forEachReach(t, func(_ *testing.T, r *rig) {
					r.fill()
					r.once(func() { change(r) })
					r.capture()
					if r.pauses != 1 {
						t.Errorf("it paused %d times", r.pauses)
					}
				})
			})
			t.Run("between captures", func(t *testing.T) {
				r := newRig(t)
				r.fill()
				r.capture()
				change(r)
				r.capture()
			})
		})
	}
}

// A write to a page that is dirty already moves no time, and gives no event.
func TestSilentWritesThroughAMappingAreCaptured(t *testing.T) {
	cases := map[string]func(r *rig, data []byte){
		"still mapped": func(r *rig, data []byte) {
			r.once(func() { data[0]++ })
			r.capture()
			check(unix.Munmap(data))
		},
		"unmapped before the pause": func(r *rig, data []byte) {
			r.once(func() {
				data[0]++
				check(unix.Munmap(data))
			})
			r.capture()
		},
		"read-only by the time of the pause": func(r *rig, data []byte) {
			r.once(func() {
				data[0]++
				check(unix.Mprotect(data, unix.PROT_READ))
			})
			r.capture()
			check(unix.Munmap(data))
		},
		"unmapped between captures": func(r *rig, data []byte) {
			r.capture()
			data[0]++
			check(unix.Munmap(data))
			r.capture()
		},
	}
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			forEachReach(t, func(_ *testing.T, r *rig) {
				r.settle = 0 // Age alone must prove nothing.
				r.write("mapped", random(mib))
				data := mapFile(r.path("mapped"))
				data[0]++
				nextTick()
				test(r, data)
			})
		})
	}
}

func TestAMappingIsCapturedAfterItsDescriptorAloneIsLeft(t *testing.T) {
	forEachReach(t, func(_ *testing.T, r *rig) {
		r.write("mapped", random(4096))
		data := must(unix.Mmap(int(r.open("mapped").Fd()), 0, 4096, unix.PROT_WRITE, unix.MAP_SHARED))
		data[0]++
		nextTick()
		r.once(func() {
			data[0]++
			check(unix.Munmap(data))
		})
		r.capture()
	})
}

func TestTimesAreNotBelievedOnTmpfs(t *testing.T) {
	r := newRig(t)
	r.dirs[0], r.settle = tempDirIn(t, "/dev/shm"), 0
	r.write("mapped", random(4096))
	nextTick()
	r.capture()
	r.once(func() {
		data := mapFile(r.path("mapped"))
		data[0] = data[0] + 1 + data[1]&1
		check(unix.Munmap(data))
	})
	result := r.try(t.Context())[0]
	r.verify(0, result)
	if !errors.Is(result.Blind, errOtherFilesystem) {
		t.Errorf("the reason for reading everything is %v", result.Blind)
	}
}

func TestARefusalOfTheKernelIsKept(t *testing.T) {
	dir := tempDirIn(t, "/dev/shm")
	w := watch(dir, eachDirectory)
	defer w.close()
	tree := must(filetree.Open(dir, dir))
	defer tree.Close()
	root := must(tree.Find(""))
	w.enter(root)
	check(w.whyBlind())
	root.Close()
	w.enter(root)
	if err := w.whyBlind(); err == nil || !w.take().lost {
		t.Errorf("after a mark that failed, the reason is %v", err)
	}
}

func TestAWriteUnderANameInARemovedDirectoryIsCaptured(t *testing.T) {
	for _, when := range []string{"before the capture", "during the capture"} {
		t.Run(when, func(t *testing.T) {
			r := newRig(t)
			r.reach = eachDirectory
			r.write("brief/name", random(100))
			check(os.Link(r.path("brief/name"), r.path("file")))
			var file *os.File
			hide := sync.OnceFunc(func() {
				file = r.open("brief/name")
				check(os.RemoveAll(r.path("brief")))
				nextTick()
			})
			if when == "before the capture" {
				hide()
			} else {
				r.onListing, r.pids = hide, nil
			}
			nextTick()
			r.once(func() {
				hide()
				must(file.WriteAt(random(10), 0))
				check(file.Close())
			})
			r.capture()
		})
	}
}

func TestALargeOpenFileThatWasJustWrittenIsNotReadInThePause(t *testing.T) {
	r := newRig(t)
	r.settle = time.Second
	must(r.open("large").Write(random(largeFile)))
	r.capture()
	r.wantSpared("the pause", r.readInPause, mib)
}

func TestAFileThatIsClosedOrStillWrittenIsNotWaitedFor(t *testing.T) {
	r := newRig(t)
	r.settle = time.Hour
	r.write("closed", make([]byte, largeFile))
	r.write("busy", make([]byte, largeFile))
	busy := r.open("busy")
	r.onListing = func() {
		nextTick()
		must(busy.WriteAt(random(10), 0))
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	r.verify(0, r.try(ctx)[0])
}

func TestAnIdleDatabaseIsNotReadInThePause(t *testing.T) {
	forEachReach(t, func(t *testing.T, r *rig) {
		r.settle = 0
		for _, name := range []string{"idle", "busy"} {
			r.write(name, random(4*mib))
			check(r.open(name).Sync())
		}
		data := mapFile(r.path("busy"))
		nextTick()
		r.capture()
		r.wantSpared("with no change, the pause", r.readInPause, mib)
		r.once(func() { data[2*mib]++ })
		r.capture()
		r.wantSpared("for one byte in one file, it", r.read, 6*mib)
		if r.shelf.bytes > 2*packs.MaxPiece {
			t.Errorf("for one byte in one file, it stored %d", r.shelf.bytes)
		}
		check(unix.Munmap(data))
	})
}

func TestThePauseLooksOnlyAtWhatChanged(t *testing.T) {
	for _, name := range []string{"filesystem", "directories"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.reach = reaches[name]
			for i := range 3000 {
				r.write(fmt.Sprintf("%d/%d", i%2, i), random(1000))
			}
			nextTick()
			r.once(func() {
				r.patch("0/1500", 0, random(10))
				r.write("1/new", random(10))
			})
			r.capture()
			info := must(os.Stat(filepath.Join(r.state, "0", savedName)))
			r.capture()
			r.wantSpared("the pause", r.readInPause, info.Size()/2)
			// The files are younger than the time to settle, so it is the first pause that vouches for them.
			r.wantSpared("the second capture", r.read, 6*info.Size()+mib/2)
		})
	}
}

func TestAFileWithManyNamesIsReadOnce(t *testing.T) {
	r := newRig(t)
	r.write("file", random(mib))
	for i := range 20 {
		check(os.Link(r.path("file"), r.path(strconv.Itoa(i))))
	}
	nextTick()
	r.once(func() { r.patch("7", 0, random(10)) })
	r.capture()
	if r.read > 8*mib {
		t.Errorf("it read %d bytes", r.read)
	}
}

func TestAFileThatIsWrittenSilentlyIsCaughtUpWithBeforeThePause(t *testing.T) {
	r := newRig(t)
	r.write("mapped", random(mib))
	data := mapFile(r.path("mapped"))
	defer func() { check(unix.Munmap(data)) }()
	writer := must(packs.OpenWriter(t.TempDir(), packs.Options{Recipient: r.key.Recipient(), Sink: r.shelf}))
	defer writer.Close()
	c := &capture{Volume: Volume{Dir: r.dirs[0], StateDir: r.state, Writer: writer}, settle: settleTime}
	defer c.close()
	check(c.open(t.Context(), wholeFilesystem))
	check(c.begin(t.Context(), r.processes))
	for pass := range 4 {
		nextTick()
		check(unix.Msync(data, unix.MS_SYNC))
		data[0]++
		nextTick()
		before := c.meter.now.Bytes
		check(c.livePass(t.Context()))
		if c.meter.now.Bytes == before {
			t.Errorf("pass %d did not read the file", pass+1)
		}
	}
}

func TestMoreNamesThanAreKeptLoseNoChange(t *testing.T) {
	r := newRig(t)
	r.fill()
	r.once(func() {
		for i := range maxNames + 1 {
			name := r.path(fmt.Sprint("z/", i))
			check(os.Link(r.path("z/three"), name))
			check(os.Remove(name))
		}
		r.write("a/last", random(10))
	})
	r.capture()
}

func TestAnOverflowOfTheKernelsQueueIsNoticed(t *testing.T) {
	r := newRig(t)
	r.dirs[0] = tempDirIn(t, "/dev/shm") // Not every filesystem can be watched, but this one can.
	r.write("file", nil)
	w := watch(r.dirs[0], eachDirectory)
	defer w.close()
	tree := must(filetree.Open(r.dirs[0], r.state))
	defer tree.Close()
	root := must(tree.Find(""))
	defer root.Close()
	w.enter(root)
	if w.take().lost {
		t.Fatal("fanotify does not work here")
	}
	limit := must(strconv.Atoi(strings.TrimSpace(string(must(os.ReadFile("/proc/sys/fs/fanotify/max_queued_events"))))))
	w.mu.Lock() // This stalls the reader.
	for i := range limit + 1 {
		check(os.Link(r.path("file"), r.path(strconv.Itoa(i))))
		check(os.Remove(r.path(strconv.Itoa(i))))
	}
	w.mu.Unlock()
	if !w.take().lost {
		t.Error("no loss was reported")
	}
}

func TestAPauseThatDoesNotHoldIsMadeAgain(t *testing.T) {
	r := newRig(t)
	r.fill()
	broken := errors.New("a new pod came")
	r.once(func() { r.patch("a/one", 0, random(10)) })
	r.resume = func() error {
		r.resume = nil
		return broken
	}
	r.capture()
	if r.pauses != 2 {
		t.Errorf("it paused %d times", r.pauses)
	}
	r.resume = func() error { return broken }
	if result := r.try(t.Context())[0]; !errors.Is(result.Err, broken) || result.Root != nil || r.pauses != maxPauses {
		t.Errorf("after %d pauses that did not hold, the result is %+v", r.pauses, result)
	}
}

func TestAFailedCaptureSaysWhyAndSpoilsNoLaterOne(t *testing.T) {
	refused := errors.New("refused")
	cases := map[string]struct {
		spoil func(r *rig, cancel func())
		want  error
	}{
		"the pods cannot be paused": {func(r *rig, _ func()) { r.stop = func() error { return refused } }, refused},
		"the deadline passes":       {func(r *rig, _ func()) { r.limit = time.Nanosecond }, errTooSlow},
		"it is cancelled":           {func(r *rig, cancel func()) { r.afterLook = cancel }, context.Canceled},
		// That must not pass for a file which has vanished.
		"the bucket is gone": {func(r *rig, _ func()) {
			r.write("new", random(2*packs.MaxSize))
			r.shelf.err = fs.ErrNotExist
		}, fs.ErrNotExist},
		"the spool would fill the disk": {func(r *rig, _ func()) {
			r.keepFree = math.MaxInt64
			r.stop = func() error {
				r.write("new", random(alwaysAllowed+mib))
				return nil
			}
		}, errNoRoom},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.fill()
			r.capture()
			r.patch("big", 0, random(10))
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			resumed := 0
			r.resume = func() error {
				resumed++
				return nil
			}
			c.spoil(r, cancel)
			if result := r.try(ctx)[0]; !errors.Is(result.Err, c.want) || result.Root != nil {
				t.Fatalf("got %+v, want the error %q", result, c.want)
			}
			if resumed != r.pauses && !errors.Is(c.want, refused) {
				t.Errorf("it paused %d times, and resumed %d", r.pauses, resumed)
			}
			r.stop, r.afterLook, r.limit, r.shelf.err = nil, nil, 0, nil
			r.capture()
		})
	}
}

func TestAWriterThatIsNotPausedIsNoticed(t *testing.T) {
	r := newRig(t)
	r.write("hot", random(8*mib))
	r.pids = nil
	file := r.open("hot")
	stop, stopped := make(chan struct{}), make(chan struct{})
	r.afterLook = func() {
		must(file.WriteAt(random(8), 0))
		go func() {
			for {
				select {
				case <-stop:
					stopped <- struct{}{}
					return
				default:
					must(file.WriteAt(random(8), 0))
				}
			}
		}()
		time.Sleep(10 * time.Millisecond)
	}
	// On a busy machine the writer may get no turn during one short pause.
	r.resume = func() error {
		stop <- struct{}{}
		<-stopped
		return nil
	}
	for range 20 {
		if err := r.try(t.Context())[0].Err; errors.Is(err, errChanged) && strings.Contains(err.Error(), `"hot"`) {
			return
		}
	}
	t.Error("every capture succeeded")
}

func TestAVolumeThatIsGoneIsNotCapturedAsEmpty(t *testing.T) {
	r := newRig(t)
	r.fill()
	r.once(func() { check(os.RemoveAll(r.dirs[0])) })
	if result := r.try(t.Context())[0]; result.Err == nil {
		t.Errorf("got %+v", result)
	}
}

func TestOneVolumeThatFailsDoesNotStopTheOthers(t *testing.T) {
	r := newRig(t)
	r.fill()
	r.dirs = append(r.dirs, filepath.Join(t.TempDir(), "missing"))
	results := r.try(t.Context())
	r.verify(0, results[0])
	if !errors.Is(results[1].Err, fs.ErrNotExist) || r.pauses != 1 {
		t.Errorf("after %d pauses, the missing volume has %+v", r.pauses, results[1])
	}
}

func TestWhatCannotBeReusedIsReadAgain(t *testing.T) {
	flip := func(r *rig, offset int64) {
		path := filepath.Join(r.state, "0", savedName)
		data := must(os.ReadFile(path))
		data[offset] ^= 1
		check(os.WriteFile(path, data, 0o600))
	}
	cases := map[string]func(r *rig){
		"the packs are gone":    func(r *rig) { clear(r.shelf.packs) },
		"another recovery key":  func(r *rig) { r.key = newRig(r.t).key },
		"another boot":          func(r *rig) { flip(r, int64(len(magic))) },
		"another format":        func(r *rig) { flip(r, 0) },
		"the table is damaged":  func(r *rig) { flip(r, headerSize+500) },
		"the table is cut":      func(r *rig) { check(os.Truncate(filepath.Join(r.state, "0", savedName), 700)) },
		"the state is all gone": func(r *rig) { check(os.RemoveAll(r.state)) },
	}
	for name, spoil := range cases {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.fill()
			r.capture()
			spoil(r)
			r.capture()
			if r.read < mib {
				t.Errorf("it read only %d bytes", r.read)
			}
		})
	}
}

func TestTakeKeepsHolesReportsProgressAndLeavesNoScratchFiles(t *testing.T) {
	r := newRig(t)
	r.patch("sparse", 8*mib, random(4096))
	writer := must(packs.OpenWriter(t.TempDir(), packs.Options{Recipient: r.key.Recipient(), Sink: r.shelf}))
	defer writer.Close()
	reports, open := 0, len(must(os.ReadDir("/proc/self/fd")))
	volume := Volume{Dir: r.dirs[0], StateDir: r.state, Throwaway: true, Writer: writer}
	result := Take(t.Context(), []Volume{volume}, r, func(Progress) { reports++ })[0]
	if left := len(must(os.ReadDir("/proc/self/fd"))) - open; left > 0 {
		t.Errorf("%d files were left open", left)
	}
	restored := must(os.Stat(filepath.Join(r.verify(0, result), "sparse")))
	if blocks := restored.Sys().(*syscall.Stat_t).Blocks; result.Bytes != 4096 || blocks > 64 {
		t.Errorf("%d bytes were captured, and take %d blocks", result.Bytes, blocks)
	}
	if reports == 0 || result.Paused <= 0 || time.Since(result.Time) > time.Minute {
		t.Errorf("there were %d reports, and the result is %+v", reports, result)
	}
	if left := must(os.ReadDir(r.state)); len(left) > 0 {
		t.Errorf("%v was left", left)
	}
}
