package membership_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/membership/membershiptest"
)

func outage(kind membership.OutageKind) membership.Outage {
	return membership.Outage{Kind: kind, Purpose: "a test"}
}

// expectLock lets all messages arrive, and then tries the lock and gives it back.
func expectLock(t *testing.T, c *membership.Cache, kind membership.OutageKind, want reason.Code) {
	t.Helper()
	time.Sleep(time.Second)
	hold, err := c.TakeLock(t.Context(), outage(kind))
	hold.Release()
	if reason.Of(err) != want || (err == nil) != (want == "") {
		t.Errorf("%s should get %q, and got %q: %v", c.View().Self, want, reason.Of(err), err)
	}
}

func TestOfControllersThatAskAtOnceExactlyOneMayStop(t *testing.T) {
	for _, names := range slices.Repeat([]string{"abc", "abcde"}, 50) {
		synctest.Test(t, func(t *testing.T) {
			var holders atomic.Int32
			var asking sync.WaitGroup
			for _, c := range membershiptest.New(t, names) {
				asking.Go(func() {
					_, err := c.TakeLock(t.Context(), outage(membership.Reboot))
					if err == nil {
						holders.Add(1)
					} else if reason.Of(err) != reason.RestartLocked {
						t.Error(err)
					}
				})
			}
			asking.Wait()
			if holders.Load() != 1 {
				t.Fatalf("%d of %s may stop", holders.Load(), names)
			}
		})
	}
}

func TestTheLockIsHeldUntilItsHolderIsBackInTheQuorum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := membershiptest.New(t, "abcde") // whose quorum could spare two
		must(all["e"].TakeLock(t.Context(), outage(membership.Brief))).ReleaseWhenDown()
		expectLock(t, all["a"], membership.Reboot, reason.RestartLocked)
		all.SetEtcd("e", false)
		expectLock(t, all["a"], membership.Reboot, reason.RestartLocked)
		refused(t, all["a"].View().CheckOutage("a", outage(membership.Brief)),
			"e holds the restart lock for a test, and is not back yet")
		all.SetEtcd("e", true)
		expectLock(t, all["a"], membership.Reboot, "")
		expectLock(t, all["e"], membership.Reboot, "")
	})
}

func TestAHolderThatNeverReturnsDoesNotKeepTheLock(t *testing.T) {
	for name, c := range map[string]struct {
		names      string
		kind       membership.OutageKind
		soon, late reason.Code
	}{
		"a reboot":             {"abcde", membership.Reboot, reason.RestartLocked, ""},
		"a shutdown":           {"abcde", membership.PowerOff, "", ""},
		"a reboot, of three":   {"abe", membership.Reboot, reason.RestartLocked, reason.QuorumAtRisk},
		"a shutdown, of three": {"abe", membership.PowerOff, reason.QuorumAtRisk, reason.QuorumAtRisk},
	} {
		synctest.Test(t, func(t *testing.T) {
			all := membershiptest.Apart(c.names)
			var cuts []func()
			for _, from := range strings.Split(c.names, "") {
				for _, to := range strings.Split(strings.Replace(c.names, from, "", 1), "") {
					if cut := all.Follow(t, from, to); from == "e" {
						cuts = append(cuts, cut)
					}
				}
			}
			must(all["e"].TakeLock(t.Context(), outage(c.kind)))
			for _, cut := range cuts {
				cut()
			}
			t.Log(name)
			time.Sleep(14 * time.Minute)
			expectLock(t, all["a"], membership.Reboot, c.soon)
			expectLock(t, all["a"], membership.Urgent, "")
			time.Sleep(time.Minute)
			expectLock(t, all["a"], membership.Reboot, c.late)
		})
	}
}

func TestAHolderThatHangsDoesNotKeepTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := membershiptest.New(t, "abc")
		must(all["c"].TakeLock(t.Context(), outage(membership.Reboot)))
		expectLock(t, all["a"], membership.Urgent, reason.RestartLocked)
		time.Sleep(15 * time.Minute)
		expectLock(t, all["a"], membership.Reboot, "")
	})
}

func TestTheLockNeverStandsInTheWayOfARepair(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := membershiptest.New(t, "abc")
		first := must(all["c"].TakeLock(t.Context(), outage(membership.Reboot)))
		forced := all["b"].SeizeLock(outage(membership.Reboot))
		first.Release()
		expectLock(t, all["a"], membership.Reboot, reason.RestartLocked)
		all.SetEtcd("a", false)
		expectLock(t, all["a"], membership.Reboot, "")
		forced.Release()
	})
}

func TestTwoControllersTakeTurnsAtBriefRestartsOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := membershiptest.New(t, "ab")
		expectLock(t, all["a"], membership.Reboot, reason.QuorumAtRisk)
		hold := must(all["a"].TakeLock(t.Context(), outage(membership.Brief)))
		expectLock(t, all["a"], membership.Brief, "") // whose end must not end the first hold
		expectLock(t, all["b"], membership.Brief, reason.RestartLocked)
		hold.Release()
		expectLock(t, all["b"], membership.Brief, "")
	})
}

func TestAControllerThatDoesNotAnswerCountsAsDown(t *testing.T) {
	for names, want := range map[string]reason.Code{"abc": reason.QuorumAtRisk, "abcde": ""} {
		synctest.Test(t, func(t *testing.T) {
			all := membershiptest.Apart(names)
			for name := range strings.SplitSeq(names[1:], "") {
				all.Follow(t, name, "a")
				if name != "b" {
					all.Follow(t, "a", name)
				}
			}
			expectLock(t, all["a"], membership.Reboot, want)
		})
	}
}

func TestAControllerThatIsLeavingIsNotCountedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		list := membershiptest.Apart("abc")["a"].View().List
		list.Members["c"].Roles = []string{config.Worker}
		a := membership.NewCache("a", pki.Certificate{}, list)
		for name := range list.Members {
			a.SetPresence(name, &membership.Presence{Quorate: true})
		}
		expectLock(t, a, membership.Reboot, reason.QuorumAtRisk)
	})
}

func TestTheLockWorksBesideControllersOfTheFirstRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := membershiptest.Apart("abc")["a"]
		a.SetPresence("b", &membership.Presence{Quorate: true})
		a.SetPresence("c", &membership.Presence{Quorate: true, Defragmenting: true})
		expectLock(t, a, membership.Reboot, reason.RestartLocked)
		a.SetPresence("c", &membership.Presence{Quorate: true})
		began := time.Now()
		must(a.TakeLock(t.Context(), outage(membership.Reboot)))
		if told := a.View().Whole().Presence; time.Since(began) > 0 || !told.Defragmenting {
			t.Errorf("it waited %s for answers that they never give, and tells them %+v", time.Since(began), told)
		}
	})
}

func threeVoters(t *testing.T) *cluster {
	c := bootstrap(t, config.Cluster{})
	c.join("b", config.Controller)
	c.join("c", config.Controller)
	c.settle(nil)
	return c
}

func TestRealMembersRestartInTurnAndHaveCaughtUpWhenTheLockIsFree(t *testing.T) {
	c := threeVoters(t)
	all := membershiptest.New(t, "abc")
	members, clients := map[string]func(){}, map[string]*clientv3.Client{}
	for name := range all {
		clients[name] = c.etcd.Member(name).Dial()
	}
	for name := range all {
		member, other := c.etcd.Member(name), clients[map[string]string{"a": "b", "b": "c", "c": "a"}[name]]
		members[name] = func() {
			member.Stop()
			all.SetEtcd(name, false)
			missed := writeWithin(t, other, "while "+name+" is away")
			member.Start(name)
			for range retry.PollFor(t.Context(), 10*time.Millisecond, time.Minute) {
				if member.Health().Trouble == "" {
					break
				}
			}
			if h := member.Health(); h.Trouble != "" || h.Revision < missed {
				t.Errorf("%s missed revision %d, and reports %+v", name, missed, h)
			}
			all.SetEtcd(name, true)
		}
	}
	var restarting sync.WaitGroup
	var down atomic.Int32
	for name, restart := range members {
		restarting.Go(func() {
			for range retry.PollFor(t.Context(), 50*time.Millisecond, 4*time.Minute) {
				hold, err := all[name].TakeLock(t.Context(), outage(membership.Brief))
				if err != nil {
					continue
				}
				if down.Add(1) > 1 {
					t.Errorf("%s may stop while another is down", name)
					return
				}
				restart()
				down.Add(-1)
				hold.Release()
				return
			}
			t.Errorf("%s never got the lock", name)
		})
	}
	restarting.Wait()
}

// writeWithin returns the revision of a write, which may have to wait for an election.
func writeWithin(t *testing.T, etcd *clientv3.Client, key string) int64 {
	for range retry.PollFor(t.Context(), 0, time.Minute) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		reply, err := etcd.Put(ctx, key, "")
		cancel()
		if err == nil {
			return reply.Header.Revision
		}
	}
	t.Errorf("etcd takes no write %s", key)
	return 0
}

func TestARemovalFromEtcdWaitsForTheLock(t *testing.T) {
	c := threeVoters(t)
	others := slices.DeleteFunc([]string{"a", "b", "c"}, func(name string) bool { return name == c.leader() })
	leaving, rebooting := others[0], others[1]
	graphtest.Eventually(t, time.Minute, func() error { return c.store().Remove(t.Context(), leaving, false) })

	store, cache := c.restarted()
	reconciler := membership.Reconciler{Store: store, PeerURL: c.etcd.PeerURL, DeleteNode: c.deleteNode}
	claim := membership.Claim{ID: "1", Purpose: "a reboot", Returns: true}
	cache.SetPresence(rebooting, &membership.Presence{Quorate: true, Claim: claim})
	_, err := reconciler.Step(t.Context())
	refused(t, err, rebooting+" holds the restart lock for a reboot")

	cache.SetPresence(rebooting, &membership.Presence{Quorate: true})
	own := cache.SeizeLock(outage(membership.Brief))
	_, err = reconciler.Step(t.Context())
	refused(t, err, c.leader()+" holds the restart lock for a test")
	c.expectVoters(cache.View(), "a", "b", "c")

	own.Release()
	if done, err := reconciler.Step(t.Context()); done != fmt.Sprintf("remove %s from etcd", leaving) {
		t.Errorf("with the lock free, the step was %q: %v", done, err)
	}
}

// A member sends no reports while it defragments. If that takes long, it counts as down, and its upkeep is stopped.
func TestAnUrgentDefragmentationWaitsForOneThatTakesLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := membershiptest.New(t, "abc")
		urgent := membership.Outage{Kind: membership.Urgent, Purpose: membership.Defragmentation}
		hold := must(all["c"].TakeLock(t.Context(), urgent))
		all.SetEtcd("c", false)
		hold.Release()
		expectLock(t, all["a"], membership.Urgent, reason.RestartLocked)
		all["b"].SetPresence("c", nil) // as if it had died
		if err := all["b"].View().CheckOutage("b", urgent); err != nil {
			t.Errorf("b waits for a controller that is gone: %v", err)
		}
		all.SetEtcd("c", true)
		expectLock(t, all["a"], membership.Urgent, "")
	})
}
