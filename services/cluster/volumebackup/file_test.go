package volumebackup

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/services/cluster/capturelink"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/backupset"
	"github.com/keelson-os/keelson/storage/packs"
)

func (l *lab) takeFile(out io.Writer, progress func(Progress)) (backupset.Manifest, error) {
	return (&Backups{cluster: l.cluster(), states: l}).Take(l.t.Context(), out, progress)
}

func ignore(Progress) {}

func TestOneVolumesFailureLeavesTheOthersInTheFile(t *testing.T) {
	l := newLab(t, "a1", "a2", "b1", "b2", "c1", "d1", "e1", "f1", "z1")
	l.set("a", failing("a2"))
	l.set("b", func(ctx context.Context, r capturelink.Request, to capturelink.Receiver) error {
		r.Volumes = r.Volumes[:1]
		if err := failing()(ctx, r, to); err != nil {
			return err
		}
		return errors.New("the connection broke")
	})
	l.set("c", lying)
	l.found.volumes[5].Machine = "an earlier one"
	l.set("e", func(context.Context, capturelink.Request, capturelink.Receiver) error { panic("a bug") })
	l.set("f", func(_ context.Context, _ capturelink.Request, to capturelink.Receiver) error {
		odd := time.Now().In(time.FixedZone("", 24*3600))
		return to.Result(capturelink.Result{Volume: "f1", Root: []byte("root"), Time: odd})
	})
	var out bytes.Buffer
	m, err := l.takeFile(&out, ignore)
	check(t, err)
	if !backupset.IsFile(&out) || len(m.Volumes) != len(l.found.volumes) {
		t.Fatalf("the file has no volumes, or these: %v", m.Volumes)
	}
	want := map[string]string{
		"a2": "its disk is gone",
		"b2": "the connection broke",
		"c1": "did not send",
		"d1": "earlier machine",
		"e1": "a bug",
		"f1": "impossible time",
		"z1": "not a member",
	}
	for _, v := range m.Volumes {
		why := want[v.Name]
		if v.Captured() != (why == "") || !strings.Contains(v.Error, why) || v.ClaimName() != "shop/"+v.Name {
			t.Errorf("%s has the error %q, and should have %q", v, v.Error, why)
		}
	}
	if len(l.asked("d")) > 0 {
		t.Error("a machine was asked for another's volume")
	}
	r := l.asked("a")[0]
	if r.Destination != "" || !bytes.Equal(r.RecoveryKey, l.header.Owner.RecoveryEncryption) {
		t.Errorf("the request is %+v", r)
	}
}

func TestWithNoVolumesTheFileIsOnlyTheState(t *testing.T) {
	l := newLab(t)
	l.found.optedOut = []string{"shop/cache"}
	var out bytes.Buffer
	m, err := l.takeFile(&out, ignore)
	check(t, err)
	r, err := backupfile.NewReader(&out)
	check(t, err)
	check(t, r.Verify())
	if !slices.Equal(m.OptedOut, l.found.optedOut) {
		t.Errorf("these have opted out: %v", m.OptedOut)
	}
}

func TestVolumesThatCannotBeListedAreNotTakenForNone(t *testing.T) {
	l := newLab(t)
	l.listErr = errors.New("no apiserver works")
	var out bytes.Buffer
	if _, err := l.takeFile(&out, ignore); !errors.Is(err, l.listErr) || out.Len() > 0 {
		t.Errorf("after %d bytes the error is %v", out.Len(), err)
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func hanging(ctx context.Context, _ capturelink.Request, _ capturelink.Receiver) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestAFileThatCannotBeWrittenEndsEveryCapture(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, gone := newLab(t, "a1", "b1"), errors.New("the caller has gone")
		l.set("b", hanging)
		began := time.Now()
		_, err := l.takeFile(writerFunc(func(p []byte) (int, error) {
			if bytes.Contains(p, []byte("packs/")) {
				return 0, gone
			}
			return len(p), nil
		}), ignore)
		if !errors.Is(err, gone) || time.Since(began) > 0 {
			t.Errorf("after %s the error is %v", time.Since(began), err)
		}
	})
}

func TestACaptureMayTakeLongButMayNotStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLab(t, "a1", "b1")
		l.set("a", func(ctx context.Context, r capturelink.Request, to capturelink.Receiver) error {
			to.Progress(capturelink.Progress{Waiting: true})
			for i := range int64(4) {
				time.Sleep(stallLimit - time.Minute)
				to.Progress(capturelink.Progress{Volume: "a1", Files: i, Bytes: 10 * i})
			}
			time.Sleep(time.Minute)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return failing()(ctx, r, to)
		})
		l.set("b", hanging)
		var last Progress
		waited := false
		m, err := l.takeFile(io.Discard, func(p Progress) {
			last, waited = p, waited || slices.Equal(p.Waiting, []string{"a"})
		})
		check(t, err)
		if !m.Holds("a1") || m.Volumes[1].Error != errStalled.Error() {
			t.Errorf("the errors are %q and %q", m.Volumes[0].Error, m.Volumes[1].Error)
		}
		if !waited || last.Volumes != 2 || last.Done == 0 || last.Files != 3 || last.Bytes != 30 {
			t.Errorf("the last progress is %+v; that a waited was reported: %v", last, waited)
		}
	})
}

func TestNodesWorkSideBySideWithinTheMemory(t *testing.T) {
	for _, volumes := range [][]string{{"a1", "b1"}, {"a1", "b1", "c1", "d1", "e1", "f1"}} {
		synctest.Test(t, func(t *testing.T) {
			l := newLab(t, volumes...)
			var mu sync.Mutex
			held, most := 0, 0
			hold := func(n int) {
				mu.Lock()
				defer mu.Unlock()
				held += n
				most = max(most, held)
			}
			for _, name := range volumes {
				l.set(name[:1], func(ctx context.Context, r capturelink.Request, to capturelink.Receiver) error {
					hold(r.Window)
					defer hold(-r.Window)
					time.Sleep(time.Second)
					return failing()(ctx, r, to)
				})
			}
			m, err := l.takeFile(io.Discard, ignore)
			if err != nil || len(m.Missing()) > 0 || most != nodesAtOnce {
				t.Errorf("%d packs were allowed at once; it lacks %v; the error is %v", most, m.Missing(), err)
			}
		})
	}
}

func TestTooManyPacksFailOnlyTheLargestVolume(t *testing.T) {
	volumes := []backupset.Volume{{Packs: make([]packs.Info, 2)}, {Packs: make([]packs.Info, 9)}, {}}
	dropLargest(volumes, 10)
	if !volumes[0].Captured() || volumes[1].Captured() || !volumes[2].Captured() {
		t.Errorf("the volumes are %+v", volumes)
	}
}
