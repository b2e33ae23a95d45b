package backupset

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/bucket"
	"github.com/keelson-os/keelson/storage/packs"
)

func (l *lab) prune(r Retention) Freed {
	l.t.Helper()
	freed, err := r.Prune(l.t.Context())
	check(l.t, err)
	return freed
}

func (l *lab) makeNewer(e backupfile.Entry) {
	name := manifestName(e.Name)
	l.Set(name, bytes.Replace(l.Get(name), []byte(`"version":1`), []byte(`"version":2`), 1))
}

func TestPruningDeletesOnlyTheLineagesPacksThatNoBackupUses(t *testing.T) {
	l := newLab(t)
	u, former := l.begin()
	l.put(u, "db:former-epoch")
	l.header.Epoch = "0zzz2345"
	old, kept, newest := l.backUp("db:dead,shared", "gone:erased"), l.backUp("db:shared,two"), l.backUp("db:three")
	l.Set(l.lineage().volumeDir("db")+"notes", []byte("not-a-pack"))
	r := l.retention("db")
	check(t, r.Expire(t.Context(), []backupfile.Entry{old}))
	if freed := l.prune(r); freed != (Freed{Packs: 2, Bytes: 10}) {
		t.Errorf("it freed %+v", freed)
	}
	l.wantBackups(former, kept, newest)
	l.wantPacks("former-epoch", "not-a-pack", "shared", "three", "two")
}

func TestRetentionSparesTheLastBackupOfAWantedVolumeAndTheOneUnderWay(t *testing.T) {
	l := newLab(t)
	l.header.Epoch = ""
	l.Set("lab-abcd2345-20260101T010000Z.backup", l.state())
	firstRelease, _ := backupfile.Parse(l.header.Name(), 0)
	l.header.Epoch = "0fgh2345"
	old, lastOfWeb, lastOfGone := l.backUp("db:1", "web:2"), l.backUp("db:3", "web:4"), l.backUp("gone:5", "web")
	_, unfinished := l.begin()
	newest := l.backUp("db:6", "web")
	_, underWay := l.begin()
	r := l.retention("db", "web", "new")
	r.Taking = underWay.Name
	check(t, r.Expire(t.Context(), []backupfile.Entry{firstRelease, old, lastOfWeb, lastOfGone, unfinished, underWay}))
	l.wantBackups(lastOfWeb, newest, underWay)
}

func TestAManifestWithoutItsStateGoesUnlessItIsTheLastOfAVolume(t *testing.T) {
	l := newLab(t)
	whole, stale, last := l.backUp("web:1"), l.backUp("db:2"), l.backUp("db:3", "web:4")
	newest := l.backUp("db:5", "web")
	l.Set(stale.Name, nil)
	l.Set(last.Name, nil)
	check(t, l.retention("db", "web").Expire(t.Context(), []backupfile.Entry{whole}))
	last.Size = 0
	l.wantBackups(whole, last, newest)
}

func TestAnUnusableManifestStopsPruning(t *testing.T) {
	for name, c := range map[string]struct {
		spoil   func(*lab, backupfile.Entry)
		says    string
		expires bool
	}{
		"newer": {spoil: (*lab).makeNewer, says: "newer release"},
		"damaged": {
			spoil:   func(l *lab, e backupfile.Entry) { l.Set(manifestName(e.Name), []byte("{}\n")) },
			says:    "keelson backups delete",
			expires: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			spoiled, newest := l.backUp("db:1", "web:2"), l.backUp("db:3", "web")
			c.spoil(l, spoiled)
			check(t, l.retention("db", "web").Expire(t.Context(), []backupfile.Entry{spoiled}))
			_, err := l.retention().Prune(t.Context())
			wantError(t, err, c.says)
			wantError(t, err, spoiled.Name)
			l.wantBackups(spoiled, newest)
			l.wantPacks("1", "2", "3")

			check(t, l.retention("db").Expire(t.Context(), []backupfile.Entry{spoiled}))
			if expired := l.Get(spoiled.Name) == nil; expired != c.expires {
				t.Errorf("with all volumes held by newer backups, it has expired: %v", expired)
			}
		})
	}
}

func TestABucketThatFailsToShowAManifestLosesNothing(t *testing.T) {
	l := newLab(t)
	old, newest := l.backUp("db:1"), l.backUp("db:2")
	l.Refuse(func(method, name string) bool { return method == http.MethodGet && name == manifestName(newest.Name) })
	expireErr := l.retention("db").Expire(t.Context(), []backupfile.Entry{old})
	_, pruneErr := l.retention().Prune(t.Context())
	_, deleteErr := Delete(t.Context(), l.Bucket, []string{old.Name}, func(Freed) {})
	if !bucket.IsDenied(expireErr) || !bucket.IsDenied(pruneErr) || !bucket.IsDenied(deleteErr) {
		t.Errorf("got %v, %v and %v", expireErr, pruneErr, deleteErr)
	}
	l.wantPacks("1", "2")
}

func TestThePacksOfAnUnfinishedCaptureStayForItsNextTry(t *testing.T) {
	l := newLab(t)
	l.SetClock(time.Now().Add(-resumeWithin - time.Hour))
	u, _ := l.begin()
	l.put(u, "new:abandoned")
	l.SetClock(time.Now())
	l.put(u, "db:superseded")
	l.backUp("db:held")
	u, _ = l.begin()
	l.put(u, "db:interrupted", "new:first", "gone:unwanted")
	l.backUp("db", "new")
	l.prune(l.retention("db", "new"))
	l.wantPacks("first", "held", "interrupted")

	l.backUp("db:held", "new:first")
	l.prune(l.retention("db", "new"))
	l.wantPacks("first", "held")
}

func TestNothingIsDeletedOnceTheLockIsLost(t *testing.T) {
	l := newLab(t)
	first, second, newest := l.backUp("db:1,2"), l.backUp("db:3"), l.backUp("db:4")
	lost, left := errors.New("the lock is lost"), 0
	r := l.retention("db")
	r.Check = func(context.Context) error {
		if left--; left < 0 {
			return lost
		}
		return nil
	}
	left = 1
	if err := r.Expire(t.Context(), []backupfile.Entry{first, second}); !errors.Is(err, lost) {
		t.Errorf("got %v", err)
	}
	l.wantBackups(second, newest)
	left = 1
	if freed, err := r.Prune(t.Context()); !errors.Is(err, lost) || freed.Packs != 1 || len(l.Names()) != 7 {
		t.Errorf("the bucket has %v: %v", l.Names(), err)
	}
}

func TestACutAtAnyDeleteLeavesEveryListedBackupWhole(t *testing.T) {
	for name, remove := range map[string]func(*lab, []backupfile.Entry) error{
		"retention": func(l *lab, old []backupfile.Entry) error {
			if err := l.retention("db").Expire(l.t.Context(), old); err != nil {
				return err
			}
			_, err := l.retention("db").Prune(l.t.Context())
			return err
		},
		"a person": func(l *lab, old []backupfile.Entry) error {
			_, err := Delete(l.t.Context(), l.Bucket, []string{old[0].Name, old[1].Name}, func(Freed) {})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			for cut, done := 0, false; !done; cut++ {
				l := newLab(t)
				old := []backupfile.Entry{l.backUp("db:1,2,5"), l.backUp("db:2,3,5")}
				newest, deletes := l.backUp("db:4,5"), 0
				l.Refuse(func(method, _ string) bool {
					if method == http.MethodDelete {
						deletes++
					}
					return deletes > cut
				})
				done = remove(l, old) == nil
				l.Refuse(nil)
				for _, name := range l.Names() {
					if strings.HasSuffix(name, stateSuffix) {
						_, err := l.read(l.open(name))
						check(t, err)
					}
				}
				check(t, remove(l, old))
				l.wantBackups(newest)
				l.wantPacks("4", "5")
			}
		})
	}
}

func TestDeletingALineagesLastBackupDeletesAllItsPacks(t *testing.T) {
	l := newLab(t)
	finished := l.backUp("db:1")
	u, unfinished := l.begin()
	l.put(u, "db:2")
	l.header.Epoch = "0zzz2345"
	other := l.backUp("db:other")
	result, err := Delete(t.Context(), l.Bucket, []string{finished.Name, unfinished.Name}, func(Freed) {})
	if err != nil || result.Packs != 2 || result.Left != nil {
		t.Errorf("got %+v: %v", result, err)
	}
	l.wantBackups(other)
	l.wantPacks("other")
}

func TestDeletingLeavesThePacksThatACaptureMayCountOn(t *testing.T) {
	for name, c := range map[string]struct {
		then func(*lab)
		left []string
		says string
	}{
		"an unfinished backup": {func(l *lab) { l.begin() }, []string{"1", "2"}, "is unfinished"},
		"a partial backup":     {func(l *lab) { l.backUp("db:3", "web") }, []string{"1", "2", "3"}, "is partial"},
		"a later release's":    {func(l *lab) { l.makeNewer(l.backUp()) }, []string{"1", "2"}, "newer release"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			old := l.backUp("db:1", "web:2")
			c.then(l)
			result, err := Delete(t.Context(), l.Bucket, []string{old.Name}, func(Freed) {})
			check(t, err)
			wantError(t, errors.Join(result.Left...), c.says)
			l.wantPacks(c.left...)
			if l.Get(old.Name) != nil || l.Get(manifestName(old.Name)) != nil {
				t.Error("the backup is still there")
			}
		})
	}
}

// reuse finishes a backup with those packs of the volume db that Stored offers, as a capture would.
func (l *lab) reuse(u *Upload) error {
	v := Volume{Name: "db"}
	for p, err := range u.Stored(l.t.Context(), v.Name) {
		if err != nil {
			return err
		}
		v.Packs = append(v.Packs, packs.Info{Sum: p.Sum, Size: p.Size})
	}
	return u.Finish(l.t.Context(), Manifest{Volumes: []Volume{v}}, l.ca)
}

func TestABackupThatIsTakenWhileADeletionStallsLacksNoPack(t *testing.T) {
	for stalled, waits := range map[time.Duration]bool{0: true, 2 * deletionTakes: false} {
		l := newLab(t)
		l.SetClock(time.Now().Add(-stalled))
		old := l.backUp("db:1,2,3")
		var name string
		_, err := Delete(t.Context(), l.Bucket, []string{old.Name}, func(Freed) {
			if name != "" {
				return
			}
			u, e := l.begin()
			name = e.Name
			l.put(u, "db:new")
			if err := l.reuse(u); (err != nil) != waits {
				t.Errorf("%v into the deletion, the capture gives: %v", stalled, err)
			}
		})
		check(t, err)
		l.wantPacks("new")
		if _, err := l.read(l.open(name)); err != nil && !errors.Is(err, ErrNoVolumes) {
			t.Error(err)
		}
	}
}

func TestACaptureWhoseBackupIsDeletedFinishesNeitherThatNorTheNext(t *testing.T) {
	for stalled, says := range map[time.Duration]string{0: "is being deleted", 2 * deletionTakes: "is missing"} {
		l := newLab(t)
		l.SetClock(time.Now().Add(-stalled))
		u, e := l.begin()
		m := l.put(u, "db:1")
		_, err := Delete(t.Context(), l.Bucket, []string{e.Name}, func(Freed) {
			next, _ := l.begin()
			wantError(t, next.Finish(t.Context(), m, l.ca), says)
		})
		check(t, err)
		l.wantPacks()
		wantError(t, u.Finish(t.Context(), l.put(u, "db:2"), l.ca), "has been deleted")
	}
}

func TestDeletingLeavesThePacksThatAClusterWhichCannotListMayReuse(t *testing.T) {
	l := newLab(t)
	l.SetClock(time.Now().Add(-unlistedReuse - time.Hour))
	old := l.backUp("db:old")
	l.SetClock(time.Now())
	u, recent := l.begin()
	l.Refuse(func(method, _ string) bool { return method != http.MethodPut })
	if err := l.reuse(u); !bucket.IsDenied(err) {
		t.Fatalf("got %v", err)
	}
	check(t, u.Finish(t.Context(), l.put(u, "db:recent"), l.ca))
	l.Refuse(nil)
	result, err := Delete(t.Context(), l.Bucket, []string{old.Name, recent.Name}, func(Freed) {})
	check(t, err)
	wantError(t, errors.Join(result.Left...), "may not list")
	l.wantPacks("recent")
}

func TestAKeyThatMayNotWriteOrDeleteLeavesThePacksAndNoMark(t *testing.T) {
	for _, denied := range []string{http.MethodPut, http.MethodDelete} {
		l := newLab(t)
		old := l.backUp("db:1")
		l.Refuse(func(method, _ string) bool { return method == denied })
		result, err := Delete(t.Context(), l.Bucket, []string{old.Name}, func(Freed) {})
		if !bucket.IsDenied(errors.Join(append(result.Left, err)...)) || l.Get(markName(old.Name)) != nil {
			t.Errorf("without %s it gives %+v and %v, and leaves %v", denied, result, err, l.Names())
		}
		l.wantPacks("1")
	}
}
