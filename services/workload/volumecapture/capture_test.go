package volumecapture

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
	"github.com/keelson-os/keelson/storage/packs"
)

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("want %q, got %v", want, err)
	}
}

func randomText(size int) string {
	data := make([]byte, size)
	rand.Read(data)
	return string(data)
}

func TestAPodsVolumesAreCapturedAtOneInstant(t *testing.T) {
	n := newNode(t).start()
	p := n.startPod("database", "log", "data")
	for range 3 {
		b := n.newBackup()
		b.onPack = p.awaitRunning // Nothing waits for the network during a pause.
		check(b.take(t.Context(), requestFor("data", "log")))
		b.wantOneInstant("log", "data")
		if b.results["data"].Paused == 0 {
			t.Error("it reports no pause")
		}
		p.awaitRunning()
	}
}

func TestAPodThatStartsDuringABackupTiesItsVolumesTogether(t *testing.T) {
	n := newNode(t).start()
	write(n.volume("data")+"/large", randomText(3*packs.MaxSize)) // so that the first pack comes before any pause
	n.volume("log")
	b := n.newBackup()
	b.onPack = sync.OnceFunc(func() { n.startPod("database", "log", "data") })
	check(b.take(t.Context(), requestFor("data", "log")))
	b.wantOneInstant("log", "data")
}

func TestAVolumeFailsIfItCanNoLongerBeOfOneInstantWithAnother(t *testing.T) {
	n := newNode(t).start()
	write(n.volume("data")+"/large", randomText(3*packs.MaxSize))
	n.volume("log")
	b, packsSeen := n.newBackup(), 0
	b.onPack = func() {
		if packsSeen++; packsSeen == 2 { // The first is all of the log's.
			n.startPod("database", "log", "data")
		}
	}
	check(b.take(t.Context(), requestFor("log", "data")))
	if text := b.results["data"].Error; !strings.Contains(text, "also uses the volume log") {
		t.Errorf("the error is %q", text)
	}
}

func TestOnlyPacksThatTheDestinationStillHasAreReused(t *testing.T) {
	const size = 1 << 20
	n, content := newNode(t).start(), randomText(size)
	write(n.volume("data")+"/file", content)
	step := func(what string, r capturelink.Request, reused bool) {
		t.Helper()
		b := n.backUp(r)
		if b.read("data", "file") != content || (b.uploaded < size) != reused {
			t.Errorf("%s: it uploaded %d bytes", what, b.uploaded)
		}
	}
	r := requestFor("data")
	step("the first", r, false)
	step("with no listing", r, true)
	step("to a file", capturelink.Request{Volumes: r.Volumes}, false)
	r.Volumes[0].Listed, r.Volumes[0].Stored = true, slices.Collect(maps.Keys(n.bucket))
	step("with all listed", r, true)
	r.Volumes[0].Stored, n.bucket = nil, map[[sha256.Size]byte][]byte{}
	step("to an emptied bucket", r, false)
	r.Volumes[0].Listed, r.Volumes[0].MaxAge = false, time.Hour
	step("with young packs", r, true)
	r.Volumes[0].MaxAge = time.Nanosecond
	step("with old packs", r, false)
}

func TestAVolumeThatCannotBeFoundFailsAlone(t *testing.T) {
	n := newNode(t).start()
	write(filepath.Join(n.places.volumesOn("fast"), "good", "file"), "content")
	check(os.Symlink(n.root, filepath.Join(filepath.Dir(n.volume("other")), "link")))
	want := map[string]string{
		"lost":       "no directory",
		"link":       "no directory",
		"..":         "not the name of a volume",
		"../volumes": "not the name of a volume",
	}
	r := requestFor(slices.Collect(maps.Keys(want))...)
	r.Volumes = append(r.Volumes,
		capturelink.Volume{Name: "away", Disk: "slow"},
		capturelink.Volume{Name: "other", Disk: ".."},
		capturelink.Volume{Name: "good", Disk: "fast"},
	)
	want["away"], want["other"] = "its disk slow is not mounted", "not the name of a volume"
	b := n.backUp(r)
	for name, part := range want {
		if text := b.results[name].Error; !strings.Contains(text, part) {
			t.Errorf("%s has the error %q", name, text)
		}
	}
	if b.read("good", "file") != "content" {
		t.Error("the good volume is not as it was")
	}
}

func TestNothingIsEncryptedToAKeyThatTheControllerDoesNotExpect(t *testing.T) {
	n, r := newNode(t).start(), requestFor("data")
	n.volume("data")
	r.RecoveryKey = []byte("another")
	fails(t, n.newBackup().take(t.Context(), r), "the recovery key has been replaced")
	if len(n.bucket) > 0 {
		t.Error("it sent packs")
	}
}

// hangInPause starts a capture whose child hangs while the pod is paused. It returns the child's PID and the outcome.
func (n *node) hangInPause(ctx context.Context, limit time.Duration) (int, <-chan error) {
	write(filepath.Join(n.root, hangFile), "")
	r, outcome := requestFor("data"), make(chan error, 1)
	r.Volumes[0].MaxPause = limit
	go func() { outcome <- n.newBackup().take(ctx, r) }()
	pid := awaitNumber(n.t, filepath.Join(n.root, hungFile), 0)
	check(os.Remove(filepath.Join(n.root, hangFile)))
	return pid, outcome
}

func TestAPodIsAlwaysResumed(t *testing.T) {
	t.Run("TheChildDies", func(t *testing.T) {
		n := newNode(t).start()
		p := n.startPod("database", "data")
		child, outcome := n.hangInPause(t.Context(), time.Hour)
		p.wantStopped()
		check(unix.Kill(child, unix.SIGKILL))
		p.awaitRunning()
		fails(t, <-outcome, "the volume-capture process was killed by SIGKILL")
		n.backUp(requestFor("data")).read("data", "count")
	})
	t.Run("TheChildHangs", func(t *testing.T) {
		n := newNode(t).start()
		p := n.startPod("database", "data")
		child, _ := n.hangInPause(t.Context(), time.Second)
		p.awaitRunning()
		check(unix.Kill(child, unix.SIGKILL))
	})
	t.Run("TheControllerHangsUp", func(t *testing.T) {
		t.Parallel() // The child is given time to end.
		n := newNode(t).start()
		p := n.startPod("database", "data")
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		n.hangInPause(ctx, time.Hour)
		p.wantStopped()
		hangUp()
		p.awaitRunning()
	})
	t.Run("TheServiceStops", func(t *testing.T) {
		t.Parallel()
		n := newNode(t).start()
		p := n.startPod("database", "data")
		_, outcome := n.hangInPause(t.Context(), time.Hour)
		p.wantStopped()
		n.stop()
		p.awaitRunning()
		fails(t, <-outcome, "shutting down")
		fails(t, n.newBackup().take(t.Context(), requestFor("data")), "is not running")
	})
	t.Run("ThePauseWasForgotten", func(t *testing.T) {
		n := newNode(t)
		p, earlier := n.startPod("database", "data"), &ledger{path: n.ledger.path}
		containers := must((&podFinder{pods: n.pods, bundles: n.bundles}).containers())
		must((&signalFreezer{ledger: earlier}).freeze(t.Context(), containers))
		p.wantStopped()
		n.start()
		p.awaitRunning()
	})
}

func TestASecondCaptureWaitsButNotForOneThatIsStuck(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.stuckAfter = 3 * time.Second
	n.start().volume("data")
	_, outcome := n.hangInPause(t.Context(), time.Hour)
	second, waited := n.newBackup(), false
	second.onWaiting = func() { waited = true }
	if err := second.take(t.Context(), requestFor("data")); err != nil || !waited {
		t.Errorf("the second has waited: %t: %v", waited, err)
	}
	fails(t, <-outcome, "has made no progress for 3s")
}

func TestIndexesGoWithTheirVolumesButOutlastADiskThatIsAway(t *testing.T) {
	n := newNode(t)
	n.volume("kept")
	check(os.MkdirAll(filepath.Join(n.places.volumesOn("fast"), "kept"), 0o700))
	for _, disk := range []string{"", "fast", "away", "gone"} {
		write(filepath.Join(n.places.indexesOf(disk), "kept", "index"), "")
		write(filepath.Join(n.places.indexesOf(disk), "erased", "index"), "")
		if longAgo := time.Now().Add(-keepUnmounted - time.Hour); disk != "away" {
			check(os.Chtimes(n.places.indexesOf(disk), longAgo, longAgo))
		}
	}
	n.start()
	graphtest.Eventually(t, patience, func() error {
		left := must(fs.Glob(os.DirFS(n.places.Indexes), "*/*"))
		if !slices.Equal(left, []string{"_data/kept", "away/erased", "away/kept", "fast/kept"}) {
			return fmt.Errorf("these are left: %q", left)
		}
		return nil
	})
}

func TestTheLogSaysWhenChangesAreNotReported(t *testing.T) {
	n := newNode(t)
	n.places.Volumes = must(os.MkdirTemp("/dev/shm", "volumes")) //nolint:usetesting // it must be on tmpfs
	defer os.RemoveAll(n.places.Volumes)
	write(n.volume("data")+"/file", "text")
	n.start().backUp(requestFor("data"))
	graphtest.Eventually(t, patience, func() error {
		entries, _ := n.logs.Read(Name, 0)
		if text := fmt.Sprint(entries); !strings.Contains(text, "neither ext4 nor XFS") {
			return fmt.Errorf("the log has %s", text)
		}
		return nil
	})
}
