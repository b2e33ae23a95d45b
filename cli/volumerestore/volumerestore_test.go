package volumerestore

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

func TestAVolumeThatSurvivedIsLeftUnlessItIsToBeOverwritten(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.node("a", 10*gi)
		w.claim("kept", "a")
		w.claim("lost", "a")
		w.pod("one", "a", "kept")
		w.pod("two", "a", "lost")
		delete(a.disks[""], "pvc-lost")
		w.all(AllOptions{}, "kept survived, lost restored")
		w.expectClaims("kept: now on a, lost: then on a")
		w.expectPods("old one on a, old two on a")

		rows := w.all(AllOptions{Overwrite: true}, "kept restored, lost restored")
		w.expectClaims("kept: then on a, lost: then on a")
		w.expectPods("new one on a, new two on a")
		w.expect("what was replaced", a.disks[""][rows[0].Replaced].word, "now")
	})
}

func TestANodeThatReturnsInTimeKeepsItsVolumes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a", 10*gi)
		late := w.node("b", 10*gi)
		w.claim("db", "b")
		late.dead = true
		time.AfterFunc(50*time.Second, func() {
			w.mutex.Lock()
			defer w.mutex.Unlock()
			late.dead = false
		})
		began := time.Now()
		w.all(AllOptions{Wait: 2 * time.Minute}, "db survived")
		w.expect("the wait", time.Since(began).Round(5*time.Second).String(), "50s")
	})
}

func TestVolumesLeaveANodeThatMayReturnOnlyWithConsent(t *testing.T) {
	for name, test := range map[string]struct {
		options AllOptions
		want    string
		waits   time.Duration
	}{
		"it was waited for": {AllOptions{}, "error", time.Minute},
		"the user said so":  {AllOptions{Place: map[string]string{"b": "a"}}, "db restored", 0},
		"it cannot return":  {AllOptions{NoneReturns: true}, "db restored", 0},
	} {
		inWorld(t, func(w *world) {
			w.node("a", 10*gi)
			w.node("b", 10*gi).dead = true
			w.claim("db", "b")
			began := time.Now()
			w.yes, test.options.Agreed, test.options.Wait = false, true, time.Minute
			w.all(test.options, test.want)
			w.expect(name, time.Since(began).Round(5*time.Second).String(), test.waits.String())
			w.expectIn(w.said.String(), "shop/db: 1Gi in 0 files, to a, since b does not answer")
		})
	}
}

func TestVolumesLeaveANodeThatRunsOnlyIfTheyArePlaced(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a", 10*gi)
		w.node("b", 10*gi).shutOut = true
		w.claim("db", "b")
		w.pod("bare", "b", "db")
		rows := w.all(AllOptions{Agreed: true, Wait: time.Minute}, "db failed, error")
		w.expectIn(rows[0].Note, `"keelson nodes readmit b" takes it back with its volumes, and --place b=NODE`)
		w.expectClaims("db: now on b")
		w.expectPods("old bare on b")
		w.all(AllOptions{Place: map[string]string{"b": "a"}}, "db restored")
		w.expectClaims("db: then on a")
	})
}

func TestPodsThatHaveWaitedAreRestartedIfThatCostsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.node("a", 10*gi)
		w.claim("db", "a")
		w.claim("kept", "a")
		delete(a.disks[""], "pvc-db")
		own := func(version string) func(*corev1.Pod) {
			return func(p *corev1.Pod) {
				p.OwnerReferences = []metav1.OwnerReference{{APIVersion: version, Controller: new(true)}}
			}
		}
		for name, change := range map[string]func(*corev1.Pod){
			"bare":      func(*corev1.Pod) {},
			"owned":     own("apps/v1"),
			"job":       own("batch/v1"),
			"other":     func(p *corev1.Pod) { p.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = "kept" },
			"ephemeral": func(p *corev1.Pod) { p.Spec.Volumes[1].Ephemeral = &corev1.EphemeralVolumeSource{} },
			"started": func(p *corev1.Pod) {
				p.Status.ContainerStatuses[0].State.Running = &corev1.ContainerStateRunning{}
			},
		} {
			pod := w.pod(name, "a", "db", "kept")
			pod.Status = corev1.PodStatus{Phase: corev1.PodPending, ContainerStatuses: []corev1.ContainerStatus{{}}}
			change(pod)
			w.update(pod)
		}
		w.all(AllOptions{}, "db restored, kept survived")
		w.expectPods("new bare on a, old ephemeral on a, old job on a, old other on a, old started on a")
	})
}

func TestAVolumeLeavesADiskThatIsNotMountedOnlyWithConsent(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.node("a", 10*gi, "bulk")
		w.claim("db", "a/bulk")
		w.pod("bare", "a", "db")
		delete(a.disks, "bulk")
		w.yes = false
		w.all(AllOptions{Agreed: true, Wait: time.Minute}, "error")
		w.expectIn(w.said.String(), "Waiting up to 60s for a's disk bulk")
		w.yes = true
		w.all(AllOptions{}, "db restored")
		w.expectClaims("db: then on a")
		w.expectPods("new bare on a")
	})
}

func TestWhereTheVolumesOfALostNodeGo(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*world)
		place   string
		want    string
	}{
		"to a node of its name": {
			prepare: func(w *world) { w.node("big", 100*gi, "bulk"); w.node("old", 5*gi, "bulk") },
			want:    "db: then on old, log: then on old/bulk",
		},
		"together to the most room": {
			prepare: func(w *world) { w.node("a", 10*gi); w.node("b", 11*gi) },
			want:    "db: then on b, log: then on b",
		},
		"to a node with their disks": {
			prepare: func(w *world) { w.node("a", 3*gi, "bulk"); w.node("b", 100*gi) },
			want:    "db: then on a, log: then on a/bulk",
		},
		"not to a namesake that is too small": {
			prepare: func(w *world) { w.node("old", gi); w.node("b", 10*gi) },
			want:    "db: then on b, log: then on b",
		},
		"where only their data fits": {
			prepare: func(w *world) { w.node("a", gi); w.node("b", 3*gi) },
			want:    "db: then on b, log: then on b",
		},
		"not where no pods run": {
			prepare: func(w *world) {
				w.node("a", 5*gi)
				w.node("b", 100*gi).controller = true
				w.node("c", 100*gi)
				cordoned := must(w.core.Nodes().Get(w.Context(), "c", metav1.GetOptions{}))
				cordoned.Spec.Unschedulable = true
				must(w.core.Nodes().Update(w.Context(), cordoned, metav1.UpdateOptions{}))
			},
			want: "db: then on a, log: then on a",
		},
		"where the user says": {
			prepare: func(w *world) { w.node("a", 5*gi); w.node("old", 100*gi) },
			place:   "a",
			want:    "db: then on a, log: then on a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.node("old", 10*gi, "bulk").dead = true
				w.claim("db", "old")
				w.claim("log", "old/bulk")
				test.prepare(w)
				w.all(AllOptions{Place: map[string]string{"old": test.place}}, "db restored, log restored")
				w.expectClaims(test.want)
			})
		})
	}
}

func TestTheVolumesOfSeveralLostNodesAreSpreadByRoom(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, name := range []string{"x", "y"} {
			w.node(name, 10*gi).dead = true
			w.claim(name, name)
		}
		w.node("a", 4*gi)
		w.node("b", 3*gi)
		w.all(AllOptions{}, "x restored, y restored")
		w.expectClaims("x: then on a, y: then on b")
	})
}

func TestAVolumeThatFailsIsNamedAndStopsNoOther(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.node("a", 10*gi)
		w.node("dead", 10*gi).dead = true
		w.node("mute", 10*gi).err = errors.New("it does not answer in time")
		for _, name := range []string{"damaged", "incomplete", "uncaptured", "unclaimed", "whole", "with-copy"} {
			w.claim(name, "dead")
		}
		w.claim("unknown", "mute")
		w.backup.Volumes[0].Root = []byte("damaged")
		w.backup.Lacks["pvc-incomplete"] = "a pack is missing"
		w.backup.Volumes[2].Error, w.backup.Lacks["pvc-uncaptured"] = "its node was off", "its node was off"
		must(0, w.core.PersistentVolumeClaims("shop").Delete(w.Context(), "unclaimed", metav1.DeleteOptions{}))
		a.disks[""]["pvc-with-copy"] = directory{word: "perhaps newer"}

		rows := w.all(AllOptions{}, "damaged failed, incomplete failed, uncaptured skipped, unclaimed skipped, "+
			"unknown failed, whole restored, with-copy failed, error")
		for i, part := range []string{
			"is damaged", "is missing", "was off", "no such claim", "cannot be known", "", "a has a copy",
		} {
			w.expectIn(rows[i].Note, part)
		}
		w.expect("the directories", w.words("a"), "then perhaps newer")
		w.expectClaims("damaged: nothing on dead, incomplete: nothing on dead, uncaptured: nothing on dead, " +
			"unknown: now on mute, whole: then on a, with-copy: nothing on dead")
	})
}

func TestVolumesWaitForAWorkerWithRoom(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("controller", 100*gi).controller = true
		w.node("old", 10*gi).dead = true
		w.claim("db", "old")
		w.expectIn(w.all(AllOptions{}, "db failed, error")[0].Note, "no node with the role worker")
		w.node("small", gi/2)
		w.expectIn(w.all(AllOptions{}, "db failed, error")[0].Note, "no worker has room for 1Gi")
		w.node("large", 10*gi)
		w.all(AllOptions{}, "db restored")
	})
}

func TestThePodsOfADeadNodeAreFreed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a", 10*gi)
		w.node("old", 10*gi).dead = true
		w.claim("db", "old")
		w.pod("bare", "old", "db")
		w.pod("other", "old")
		owned, evicted := w.pod("owned", "old", "db"), w.pod("evicted", "old", "db")
		deleted, ended := w.pod("deleted", "old", "db"), w.pod("ended", "old", "db")
		owned.OwnerReferences = []metav1.OwnerReference{{Kind: "StatefulSet", Controller: new(true)}}
		evicted.DeletionTimestamp, deleted.DeletionTimestamp = new(metav1.Now()), new(metav1.Now())
		evicted.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.DisruptionTarget, Reason: "DeletionByTaintManager"},
		}
		ended.Status.Phase = corev1.PodSucceeded
		for _, pod := range []*corev1.Pod{owned, evicted, deleted, ended} {
			w.update(pod)
		}
		w.all(AllOptions{}, "db restored")
		w.expectPods("new bare, old ended on old, new evicted, old other on old")
	})
}

func TestAPodIsNotRestartedWithHalfOfItsVolumes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a", 10*gi)
		w.claim("db", "a")
		w.claim("log", "a")
		w.pod("both", "a", "db", "log")
		w.backup.Volumes[1].Root = []byte("damaged")
		w.all(AllOptions{Overwrite: true}, "db restored, log failed, error")
		w.expectPods("old both on a")
		w.backup.Volumes[1].Root = []byte("then")
		w.all(AllOptions{Overwrite: true}, "db restored, log restored")
		w.expectPods("new both on a")
	})
}

// interrupted cuts a restore at each of its writes in turn, runs it again, and checks the outcome.
func interrupted(t *testing.T, prepare func(*world), restore func(*world) error, check func(*world)) {
	for cut, whole := 1, false; !whole; cut++ {
		inWorld(t, func(w *world) {
			prepare(w)
			w.changes, w.cutAt = 0, cut
			err := restore(w)
			w.cutAt, whole = 0, w.changes < cut
			if whole != (err == nil) {
				w.Errorf("cut at write %d of %d: %v", cut, w.changes, err)
			}
			if !whole {
				must(0, restore(w))
			}
			check(w)
			if w.Failed() {
				w.Fatalf("that was after a cut at write %d", cut)
			}
		})
	}
}

func one(claim, as, node string) func(*world) error {
	return func(w *world) error {
		_, err := w.one(claim, as, node)
		return err
	}
}

func TestAnInterruptedMoveGoesOnWhereItWas(t *testing.T) {
	interrupted(t, func(w *world) {
		w.node("a", 11*gi)
		w.node("b", 10*gi)
		w.node("old", 10*gi).dead = true
		w.claim("db", "old")
		w.claim("log", "old")
		w.pod("both", "old", "db", "log")
	}, func(w *world) error {
		_, err := w.restorer().All(w.Context(), AllOptions{})
		return err
	}, func(w *world) {
		w.expectClaims("db: then on a, log: then on a")
		w.expectPods("new both")
		w.expect("the copies", fmt.Sprint(w.copies), "2")
	})
}

func TestAnInterruptedRestoreInPlaceLosesNeitherDataNorPod(t *testing.T) {
	interrupted(t, func(w *world) {
		w.node("a", 10*gi)
		w.claim("db", "a")
		w.pod("bare", "a", "db")
	}, one("db", "db", ""), func(w *world) {
		w.expectClaims("db: then on a")
		w.expectPods("new bare on a")
		w.expectIn(w.words("a"), "then now")
	})
}

func TestAnInterruptedRestoreAsANewClaimMakesOnlyOne(t *testing.T) {
	interrupted(t, func(w *world) {
		w.node("a", 10*gi)
		w.node("b", 100*gi)
		w.claim("db", "a")
		w.pod("bare", "a", "db")
		w.backup.Volumes[0].Labels = map[string]string{"app": "db", layout.AddonLabel: "shop"}
		w.backup.Volumes[0].Annotations = map[string]string{"note": "x", "pv.kubernetes.io/bind-completed": "yes"}
	}, one("db", "before", ""), func(w *world) {
		w.expectClaims("before: then on a, db: now on a")
		w.expectPods("old bare on a")
		claim := must(w.core.PersistentVolumeClaims("shop").Get(w.Context(), "before", metav1.GetOptions{}))
		w.expect("the claim", fmt.Sprint(claim.Labels, claim.Annotations, w.copies), "map[app:db] map[note:x] 1")
	})
}

func TestOneVolumeMovesFromALivingNodeAndLeavesItsData(t *testing.T) {
	interrupted(t, func(w *world) {
		w.node("a", 10*gi)
		w.node("b", 10*gi)
		w.claim("db", "a")
		w.pod("bare", "a", "db")
	}, one("db", "db", "b"), func(w *world) {
		w.expectClaims("db: then on b")
		w.expect("the old node's data", w.words("a"), "now")
	})
}

func TestAClaimThatIsGoneOrStillWaitsGetsANewVolume(t *testing.T) {
	for _, waits := range []bool{false, true} {
		inWorld(t, func(w *world) {
			w.node("a", 10*gi)
			w.claim("db", "a")
			claims := w.core.PersistentVolumeClaims("shop")
			must(0, claims.Delete(w.Context(), "db", metav1.DeleteOptions{}))
			if waits {
				pending := localpv.NewClaim(shop("db"), "", localpv.Record{Size: 3 * gi, Class: "other"})
				must(claims.Create(w.Context(), pending, metav1.CreateOptions{}))
			}
			w.yes = false // Nothing is replaced, so nothing is asked.
			name := must(w.one("db", "db", ""))[0].Volume
			w.expectClaims("db: then on a")
			w.expect("the deleted claim's data", w.machines["a"].disks[""]["pvc-db"].word, "now")
			if v := must(w.core.PersistentVolumes().Get(w.Context(), name, metav1.GetOptions{})); waits {
				w.expect("the volume", v.Spec.Capacity.Storage().String()+" "+v.Spec.StorageClassName, "3Gi other")
			}
		})
	}
}

func TestWhatIsRefusedBeforeAnythingIsCopied(t *testing.T) {
	for want, test := range map[string]struct {
		prepare         func(*world)
		claim, as, node string
	}{
		"no claim shop/typo; it has: shop/db": {claim: "typo", as: "typo"},
		"exists, and --as makes a new one":    {claim: "db", as: "log"},
		"the cluster has no node c":           {claim: "db", as: "db", node: "c"},
		"pass --yes":                          {func(w *world) { w.yes = false }, "db", "db", ""},
		"lacks shop/db: a pack is missing": {
			func(w *world) { w.backup.Lacks["pvc-db"] = "a pack is missing" }, "db", "db", "",
		},
		"lacks the role worker": {func(w *world) { w.node("c", gi).controller = true }, "db", "db", "c"},
		"if it is dead, name another node": {
			func(w *world) { w.machines["a"].err = errors.New("a: no answer") }, "db", "db", "",
		},
		"grow it first": {
			func(w *world) { w.backup.Volumes[0].Size, w.backup.Volumes[0].Bytes = 4*gi, 3*gi }, "db", "db", "",
		},
		"the namespace shop is gone": {
			func(w *world) { must(0, w.core.Namespaces().Delete(w.Context(), "shop", metav1.DeleteOptions{})) },
			"db", "new", "",
		},
		"not a local volume": {func(w *world) {
			v := must(w.core.PersistentVolumes().Get(w.Context(), "pvc-db", metav1.GetOptions{}))
			v.Labels = nil
			must(w.core.PersistentVolumes().Update(w.Context(), v, metav1.UpdateOptions{}))
		}, "db", "db", ""},
		"might not be admitted again": {func(w *world) {
			w.client.PrependReactor("create", "pods", func(k8stesting.Action) (bool, runtime.Object, error) {
				return true, nil, errors.New("it violates PodSecurity")
			})
		}, "db", "db", ""},
	} {
		inWorld(t, func(w *world) {
			w.node("a", 10*gi)
			w.claim("db", "a")
			w.claim("log", "a")
			w.pod("bare", "a", "db")
			if test.prepare != nil {
				test.prepare(w)
			}
			_, err := w.one(test.claim, test.as, test.node)
			w.expectIn(fmt.Sprint(err), want)
			w.expect("the directories", w.words("a"), "now now")
			w.expectPods("old bare on a")
		})
	}
}

func TestPlaces(t *testing.T) {
	places, err := ParsePlaces([]string{"Old=new", "b=new", "b=new"})
	if fmt.Sprint(places) != "map[b:new old:new]" {
		t.Errorf("the places are %v: %v", places, err)
	}
	if (Backup{}).CheckPlaces(places) == nil {
		t.Error("a node that had no volumes was accepted")
	}
	for _, bad := range [][]string{{""}, {"a"}, {"a="}, {"=b"}, {"a=b=c"}, {"a=b", "a=c"}} {
		if _, err := ParsePlaces(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}
