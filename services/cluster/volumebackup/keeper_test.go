package volumebackup

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/semaphore"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/backupset"
	"github.com/keelson-os/keelson/storage/bucket/buckettest"
)

// A site is a lab with a bucket, which keeps one backup, and a leader.
type site struct {
	*lab
	s3   *buckettest.Service
	etcd *clientv3.Client
	k    *keeper
}

// restart gives the site a keeper that remembers nothing.
func (s *site) restart() {
	if s.k != nil {
		s.k.unlock()
	}
	s.k = &keeper{
		cluster:  s.cluster(),
		states:   s.lab,
		etcd:     s.etcd,
		bucket:   s.s3.Bucket,
		settings: config.Backups{Keep: 1, S3: &s.s3.Settings},
		receipt:  filepath.Join(s.dir, "receipt"),
		log:      slog.New(slog.DiscardHandler),
		publish:  func(outcome) {},
		patience: time.Minute,
		backoff:  retry.Backoff{First: time.Hour, Max: time.Hour},
		jobs:     map[string]*job{},
		turns:    semaphore.NewWeighted(nodesAtOnce),
	}
	s.t.Cleanup(s.k.unlock)
}

func (s *site) uploadState() backupfile.Entry {
	e, content := s.newState()
	s.s3.Set(e.Name, content)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uploaded = e
	s.Notify()
	return e
}

// round runs one, and checks which volumes it reports as missing.
func (s *site) round(missing ...string) {
	s.t.Helper()
	s.k.try(s.t.Context(), s.LastUploaded())
	check(s.t, s.k.last.err)
	if got := slices.Sorted(maps.Keys(s.k.last.missing)); !slices.Equal(got, missing) {
		s.t.Fatalf("the backup lacks %v, and should lack %v", s.k.last.missing, missing)
	}
}

// volumes returns those of a backup in the bucket, and checks that their packs are there.
func (s *site) volumes(e backupfile.Entry) map[string]backupset.Volume {
	s.t.Helper()
	m, err := backupset.ReadManifest(s.t.Context(), s.s3.Bucket, e.Name)
	check(s.t, err)
	f, err := s.Open(e)
	check(s.t, err)
	defer f.Close()
	upload, err := backupset.NewUpload(s.s3.Bucket, f)
	check(s.t, err)
	for _, v := range m.Volumes {
		check(s.t, upload.CheckPresent(s.t.Context(), v))
	}
	return s.unsealed(m)
}

func (s *site) count(part string, want int) {
	s.t.Helper()
	all := s.s3.Names()
	others := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return strings.Contains(name, part) })
	if len(all)-len(others) != want {
		s.t.Fatalf("the bucket should have %d of %q, and has %v", want, part, all)
	}
}

func TestTheBucket(t *testing.T) {
	member := etcdtest.New(t).Member("a")
	member.Start()
	client := member.Dial()
	for name, test := range map[string]func(*site){
		"GetsVolumesAndLosesOldPacks":          getsVolumesAndLosesOldPacks,
		"KeepsTheLastBackupOfAFailingVolume":   keepsTheLastBackupOfAFailingVolume,
		"GetsAMissingVolumeAfterARestart":      getsAMissingVolumeAfterARestart,
		"NeverMixesTwoInstantsOfANode":         neverMixesTwoInstantsOfANode,
		"DoesNotWaitForASlowNode":              doesNotWaitForASlowNode,
		"ServesOthersBesideTwoSlowNodes":       servesOthersBesideTwoSlowNodes,
		"KeepsThePacksOfAJobThatRuns":          keepsThePacksOfAJobThatRuns,
		"KeepsAsManyBackupsOfAFailingVolume":   keepsAsManyBackupsOfAFailingVolume,
		"ResumesAfterARestartInAnUpload":       resumesAfterARestartInAnUpload,
		"GivesNoNodeThePacksOfAnother":         givesNoNodeThePacksOfAnother,
		"KnowsWhichVolumesAreNewer":            knowsWhichVolumesAreNewer,
		"ResumesAfterItsFailure":               resumesAfterItsFailure,
		"ListsNoVolumeWhosePacksItLacks":       listsNoVolumeWhosePacksItLacks,
		"WorksWithAKeyThatMayOnlyWrite":        worksWithAKeyThatMayOnlyWrite,
		"LimitsReuseIfTheKeyMayNotDelete":      limitsReuseIfTheKeyMayNotDelete,
		"LosesNothingWhileVolumesAreUnknown":   losesNothingWhileVolumesAreUnknown,
		"IsLeftAloneOnceTheLockIsLost":         isLeftAloneOnceTheLockIsLost,
		"IsLeftAloneWhileAnotherHasTheLock":    isLeftAloneWhileAnotherHasTheLock,
		"GetsANewStateForTheVolumesOfANewLead": getsANewStateForTheVolumesOfANewLead,
		"PausesNoPodForAStateOfAFormerCA":      pausesNoPodForAStateOfAFormerCA,
		"HoldsNoVolumeThatItsStateWouldMake":   holdsNoVolumeThatItsStateWouldMake,
		"IsRetriedUntilTheBackupIsWhole":       isRetriedUntilTheBackupIsWhole,
		"PausesNoPodToItsLimitTwice":           pausesNoPodToItsLimitTwice,
		"SparesAPodWhoseRetryReachedTheLimit":  sparesAPodWhoseRetryReachedTheLimit,
		"GetsOnlyTheFailedPodsVolumesAgain":    getsOnlyTheFailedPodsVolumesAgain,
		"KeepsAFormerPodsVolumesTogether":      keepsAFormerPodsVolumesTogether,
	} {
		t.Run(name, func(t *testing.T) {
			s := &site{lab: newLab(t, "a1", "a2", "b1"), s3: buckettest.New(t), etcd: client}
			s.restart()
			test(s)
		})
	}
}

func getsVolumesAndLosesOldPacks(s *site) {
	first := s.uploadState()
	s.round()
	before := s.volumes(first)
	second := s.uploadState()
	s.round()
	if v := s.volumes(second)["b1"]; v.ClaimName() != "shop/b1" || v.Files != 3 || len(v.Packs) != 1 {
		s.t.Errorf("the volume is %+v", v)
	}
	s.count("packs/", 3)
	s.count(".backup", 1)
	requests := s.asked("b")
	again := requests[1].Volumes[0]
	if !again.Listed || again.MaxAge != 0 || !slices.Equal(again.Stored, []backupset.Sum{before["b1"].Packs[0].Sum}) {
		s.t.Errorf("the second request has %+v", again)
	}
	if requests[0].Destination == "" || requests[0].Destination != requests[1].Destination {
		s.t.Errorf("the destinations are %q and %q", requests[0].Destination, requests[1].Destination)
	}
	if !s.k.retryAt.IsZero() || s.k.lock != nil || !s.k.last.whole.Equal(second.Time) {
		s.t.Errorf("it retries at %s, holds the lock %v, and reports %+v", s.k.retryAt, s.k.lock, s.k.last)
	}
}

func keepsTheLastBackupOfAFailingVolume(s *site) {
	first := s.uploadState()
	s.round()
	s.set("b", failing("b1"))
	for range 2 {
		s.uploadState()
		s.round("b1")
	}
	if !s.volumes(first)["b1"].Captured() || !s.k.last.whole.Equal(first.Time) || s.k.retryAt.IsZero() {
		s.t.Errorf("it retries at %s, and reports %+v", s.k.retryAt, s.k.last)
	}
	s.count(".backup", 2)

	s.found.volumes = s.found.volumes[:2] // Its claim is deleted.
	s.uploadState()
	s.round()
	s.count("/b1/", 0)
}

func getsAMissingVolumeAfterARestart(s *site) {
	s.found.optedOut = []string{"shop/cache"}
	s.set("b", failing("b1"))
	e := s.uploadState()
	s.round("b1")
	s.set("b", failing())
	s.restart()
	s.round()
	if got := s.volumes(e); !got["b1"].Captured() || got["a1"].ClaimName() != "shop/a1" || len(s.asked("a")) != 1 {
		s.t.Errorf("after %d requests to a, the volumes are %+v", len(s.asked("a")), got)
	}
	m, err := backupset.ReadManifest(s.t.Context(), s.s3.Bucket, e.Name)
	check(s.t, err)
	if m, _ := m.Unseal(s.key); !slices.Equal(m.OptedOut, s.found.optedOut) {
		s.t.Errorf("these have opted out: %v", m.OptedOut)
	}
}

func neverMixesTwoInstantsOfANode(s *site) {
	e := s.uploadState()
	s.set("a", failing("a2"))
	s.round("a2")
	s.set("a", failing("a1"))
	s.round("a2")
	s.set("a", failing())
	s.round()
	if got := s.volumes(e); !bytes.Equal(got["a1"].Root, got["a2"].Root) {
		s.t.Error("the node's volumes are from different captures")
	}
}

func doesNotWaitForASlowNode(s *site) {
	s.uploadState()
	s.round()
	goOn := make(chan struct{})
	s.set("b", func(ctx context.Context, r capturelink.Request, to capturelink.Receiver) error {
		select {
		case <-goOn:
		case <-ctx.Done():
		}
		return failing()(ctx, r, to)
	})
	s.k.patience = 0
	s.uploadState()
	s.k.try(s.t.Context(), s.LastUploaded())
	if j := s.k.jobs["a"]; j != nil {
		<-j.done
	}
	s.k.patience = time.Hour // A job of an earlier round is not waited for.
	s.round("b1")
	third := s.uploadState()
	s.round("b1")
	if got := s.volumes(third); !got["a1"].Captured() || got["b1"].Error != underWay {
		s.t.Errorf("the volumes are %+v", got)
	}
	s.count("/a1/", 2) // The second backup's has been pruned beside the job.

	close(goOn)
	<-s.k.jobs["b"].done
	_, err := s.k.step(s.t.Context())
	check(s.t, err)
	if !s.volumes(third)["b1"].Captured() || len(s.asked("b")) != 2 {
		s.t.Errorf("after %d requests to b, it reports %+v", len(s.asked("b")), s.k.last)
	}
	s.count("packs/", 3)
}

func resumesAfterItsFailure(s *site) {
	e := s.uploadState()
	s.s3.Refuse(func(method, name string) bool {
		return method == http.MethodPut && (strings.Contains(name, "/a2/") || strings.HasSuffix(name, ".volumes"))
	})
	s.k.try(s.t.Context(), e)
	if s.k.last.err == nil || len(s.k.last.missing) != 3 || !s.k.last.whole.IsZero() || s.k.retryAt.IsZero() {
		s.t.Errorf("it retries at %s, and reports %+v", s.k.retryAt, s.k.last)
	}
	s.s3.Refuse(nil)
	s.round()
	if stored := s.asked("a")[1].Volumes[0].Stored; len(stored) != 1 || len(s.asked("b")) != 1 {
		s.t.Errorf("a was told of %d packs, and b was asked %d times", len(stored), len(s.asked("b")))
	}
	s.volumes(e)
}

func listsNoVolumeWhosePacksItLacks(s *site) {
	s.set("b", lying)
	e := s.uploadState()
	s.round("b1")
	if got := s.volumes(e); got["b1"].Captured() || !got["a1"].Captured() {
		s.t.Errorf("the volumes are %+v", got)
	}
}

func worksWithAKeyThatMayOnlyWrite(s *site) {
	s.s3.Refuse(func(method, _ string) bool { return method != http.MethodPut })
	s.uploadState()
	s.round()
	s.set("b", failing("b1"))
	e := s.uploadState()
	s.round("b1")
	if v := s.asked("a")[1].Volumes[0]; v.Listed || v.MaxAge != limitedReuse {
		s.t.Errorf("the request has %+v", v)
	}

	s.set("a", failing("a1", "a2"))
	s.restart()
	s.round("b1")
	s.s3.Refuse(nil)
	if !s.volumes(e)["a1"].Captured() {
		s.t.Error("after a restart, the backup has lost a volume")
	}
	s.count(".volumes", 2)
}

func limitsReuseIfTheKeyMayNotDelete(s *site) {
	s.uploadState()
	s.round()
	s.s3.Refuse(func(method, _ string) bool { return method == http.MethodDelete })
	for range 2 {
		s.uploadState()
		s.round()
	}
	requests := s.asked("a")
	if v := requests[2].Volumes[0]; !v.Listed || v.MaxAge != limitedReuse {
		s.t.Errorf("the request has %+v", v)
	}
	if requests[0].Destination == requests[1].Destination || requests[1].Destination != requests[2].Destination {
		s.t.Error("packs are reused across the key's loss of a right, or not afterwards")
	}
}

func losesNothingWhileVolumesAreUnknown(s *site) {
	first := s.uploadState()
	s.round()
	s.found, s.listErr = inventory{}, errors.New("no apiserver works")
	s.k.try(s.t.Context(), s.uploadState())
	if !errors.Is(s.k.last.err, s.listErr) || len(s.volumes(first)) != 3 {
		s.t.Errorf("it reports %+v", s.k.last)
	}
	s.count(".volumes", 1)
}

func isLeftAloneOnceTheLockIsLost(s *site) {
	first := s.uploadState()
	s.round()
	s.set("b", func(ctx context.Context, r capturelink.Request, to capturelink.Receiver) error {
		if _, err := s.etcd.Delete(ctx, lockPrefix, clientv3.WithPrefix()); err != nil {
			return err
		}
		return failing()(ctx, r, to)
	})
	s.uploadState() // This one is beyond "keep", and holds nothing.
	s.k.try(s.t.Context(), s.uploadState())
	if !errors.Is(s.k.last.err, errLockLost) || len(s.volumes(first)) != 3 {
		s.t.Errorf("it reports %+v", s.k.last)
	}
	s.count(".backup", 3)
	s.count(".volumes", 1)
	s.round()
	s.count(".backup", 1)
}

func isLeftAloneWhileAnotherHasTheLock(s *site) {
	other, err := takeLock(s.t.Context(), s.etcd)
	check(s.t, err)
	ctx, cancel := context.WithTimeout(s.t.Context(), 200*time.Millisecond)
	defer cancel()
	s.k.try(ctx, s.uploadState())
	s.count("packs/", 0)
	other.release()
	s.round()
}

func getsANewStateForTheVolumesOfANewLead(s *site) {
	s.k.since = time.Now()
	s.uploadState()
	s.round()
	if s.hurried != 1 || len(s.asked("a")) > 0 || s.k.retryAt.IsZero() {
		s.t.Errorf("it asked for %d states, and a %d times", s.hurried, len(s.asked("a")))
	}
	s.round() // No state has come, and an old one is better than none.
	s.count("packs/", 3)

	s.restart()
	s.k.since = time.Now()
	s.round()
	if s.hurried != 1 || len(s.asked("a")) != 1 {
		s.t.Errorf("for a finished backup it asked for %d states, and a %d times", s.hurried, len(s.asked("a")))
	}
}

func pausesNoPodForAStateOfAFormerCA(s *site) {
	e := s.uploadState()
	var err error
	s.ca, err = pki.NewCA("node")
	check(s.t, err)
	s.k.try(s.t.Context(), e)
	if !errors.Is(s.k.last.err, backupset.ErrOtherSigner) || len(s.asked("a")) > 0 {
		s.t.Errorf("it reports %+v", s.k.last)
	}
	s.uploadState()
	s.round()
}

func isRetriedUntilTheBackupIsWhole(s *site) {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	s.set("b", failing("b1"))
	s.uploadState()
	s.k.backoff = retry.Backoff{First: time.Millisecond, Max: time.Millisecond}
	var lacked []int
	s.k.publish = func(o outcome) {
		lacked = append(lacked, len(o.missing))
		switch len(lacked) {
		case 2:
			s.set("b", failing())
		case 3:
			s.uploadState()
		case 4:
			cancel()
		}
	}
	check(s.t, s.k.run(ctx))
	if !slices.Equal(lacked, []int{1, 1, 0, 0}) || len(s.asked("a")) != 2 {
		s.t.Errorf("the rounds lacked %v volumes, and a was asked %d times", lacked, len(s.asked("a")))
	}
}

func holdsNoVolumeThatItsStateWouldMake(s *site) {
	all := s.found.volumes
	s.found.volumes = slices.Clone(all[:2])
	s.found.volumes[1].unmade = true
	taken := s.k.listBeforeState(s.t.Context())
	e := s.uploadState()
	taken(e)
	s.found.volumes = all
	s.round("a2")
	if got := s.volumes(e); len(got) != 2 || !got["a1"].Captured() || got["a2"].Captured() || !s.k.retryAt.IsZero() {
		s.t.Errorf("the backup has %v, and is tried again at %v", got, s.k.retryAt)
	}

	taken = s.k.listBeforeState(s.t.Context())
	e = s.uploadState()
	taken(e)
	s.round()
	if got := s.volumes(e); len(got) != 3 {
		s.t.Errorf("the next backup has %v", got)
	}
}

// hangOn starts a backup in which some nodes' jobs never end, and returns once the others' have.
func (s *site) hangOn(nodes ...string) {
	started := make(chan struct{}, len(nodes))
	for _, node := range nodes {
		s.set(node, func(ctx context.Context, r capturelink.Request, to capturelink.Receiver) error {
			started <- struct{}{}
			return hanging(ctx, r, to)
		})
	}
	s.k.patience = 0
	s.k.try(s.t.Context(), s.uploadState())
	for range nodes {
		<-started
	}
	for node, j := range s.k.jobs {
		if !slices.Contains(nodes, node) {
			<-j.done
		}
	}
	s.k.patience = 10 * time.Second
}

func servesOthersBesideTwoSlowNodes(s *site) {
	s.hangOn("a", "b")
	s.found = newLab(s.t, "a1", "a2", "b1", "c1").found
	s.uploadState()
	s.round("a1", "a2", "b1")
	if slow, late := s.asked("a")[0].Window, s.asked("c")[0].Window; slow != 2 || late != 1 {
		s.t.Errorf("the windows are %d and %d", slow, late)
	}
}

func keepsThePacksOfAJobThatRuns(s *site) {
	s.uploadState()
	s.round()
	s.hangOn("b")
	s.found.volumes = s.found.volumes[:2] // The claim opts out, and could opt in again before its job ends.
	s.uploadState()
	s.round()
	s.count(".backup", 1)
	s.count("/b1/", 1)
}

func keepsAsManyBackupsOfAFailingVolume(s *site) {
	s.k.settings.Keep = 2
	for range 3 {
		s.uploadState()
		s.round()
	}
	s.set("b", failing("b1"))
	for range 3 {
		s.uploadState()
		s.round("b1")
	}
	s.count("/b1/", 2)
	s.count(".backup", 4)

	s.set("b", failing())
	for range 2 {
		s.uploadState()
		s.round()
	}
	s.count(".backup", 2)
}

func resumesAfterARestartInAnUpload(s *site) {
	ctx, stop := context.WithCancel(s.t.Context())
	defer stop()
	pack := []byte("sent before the restart")
	s.set("b", func(ctx context.Context, r capturelink.Request, to capturelink.Receiver) error {
		err := to.Pack(ctx, "b1", pack)
		stop()
		if err != nil {
			return err
		}
		return hanging(ctx, r, to)
	})
	s.k.try(ctx, s.uploadState())

	s.restart()
	s.k.since = time.Now()
	s.round() // It asks for a newer state.
	s.set("b", failing("b1"))
	e := s.uploadState()
	s.round("b1") // It prunes, before the node is back.
	s.set("b", func(_ context.Context, _ capturelink.Request, to capturelink.Receiver) error {
		return to.Result(resultWith("b1", pack))
	})
	s.round()
	before, after := s.asked("b")[0], s.asked("b")[2]
	if before.Destination != after.Destination || len(after.Volumes[0].Stored) != 1 || !s.volumes(e)["b1"].Captured() {
		s.t.Errorf("the node was asked for %+v, and then for %+v", before, after)
	}
}

func givesNoNodeThePacksOfAnother(s *site) {
	s.k.settings.Keep = 2
	first := s.uploadState()
	s.round()
	theirs := s.volumes(first)["a1"].Packs
	s.set("b", func(_ context.Context, _ capturelink.Request, to capturelink.Receiver) error {
		return to.Result(capturelink.Result{Volume: "b1", Root: []byte("root"), Packs: theirs})
	})
	s.uploadState()
	s.round("b1")
	told := s.asked("b")[1].Volumes
	if len(told) != 1 || slices.Contains(told[0].Stored, theirs[0].Sum) || !s.volumes(first)["a1"].Captured() {
		s.t.Errorf("the node was told of %+v", told)
	}
}

func knowsWhichVolumesAreNewer(s *site) {
	s.s3.Refuse(func(method, _ string) bool { return method != http.MethodPut })
	s.uploadState()
	s.round()
	s.found = newLab(s.t, "a1", "a2", "b1", "c1").found
	for range 2 { // The second time, only the receipt tells.
		r := (&lead{found: s.found, last: s.k.last}).report(s.k.settings)
		if len(r.Missing) > 0 || len(r.Pending) != 1 || r.Pending[0].Name != "c1" {
			s.t.Errorf("the report is %+v", r)
		}
		s.restart()
		s.round()
	}
}
