package volumes

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

const day = 24 * time.Hour

func TestADeletedClaimsVolumeIsKeptForSevenDays(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.claim("db", 1)
		c.release("db")
		c.expectEvent("keelson volumes undelete pvc-db")
		c.runFor(3 * day)
		c.elect()
		c.runFor(4*day - time.Hour)
		c.expectErasing("")
		c.runFor(2 * time.Hour)
		c.expectErasing("db")
		c.expectEvent("VolumeExpired The data of the deleted claim shop/db is erased")
		c.report("a", "one", localpv.Report{Sizes: map[string]int64{"pvc-db": localpv.Erased}})
		c.settle()
		expect(c.T, "the PersistentVolume", c.volume("db"), nil)
	})
}

func TestOnlyHoursThatAControllerHasCountedExpireAVolume(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.claim("db", 1)
		c.edit("db", func(v *corev1.PersistentVolume) {
			v.CreationTimestamp = metav1.NewTime(time.Now().Add(-400 * day))
			v.Status.LastPhaseTransitionTime = &v.CreationTimestamp
		})
		c.release("db")
		// A process that starts cannot tell a year of being off from a clock that is a year ahead.
		time.Sleep(365 * day)
		c.elect()
		c.runFor(day)
		c.expectErasing("")
	})
}

func TestTheFirstReleasesControllerDoesNotSeeAKeptVolume(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.claim("db", 1)
		c.release("db")
		expect(c.T, "the label by which it finds volumes to erase", c.volume("db").Labels["keelson.io/machine"], "")
		c.edit("db", func(v *corev1.PersistentVolume) {
			v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		})
		expect(c.T, "that label, once the volume is retained", c.volume("db").Labels["keelson.io/machine"], "one")
		c.runFor(8 * day)
		c.claim("huge", 10)
		c.expectErasing("")
	})
}

func TestAnErasureOfTheFirstReleaseIsCarriedOut(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.claim("db", 1)
		c.edit("db", func(v *corev1.PersistentVolume) {
			v.Annotations["keelson.io/delete"], v.Status.Phase = "true", corev1.VolumeReleased
		})
		c.expectErasing("db")
		node := must(c.core.Nodes().Get(c.Context(), "a", metav1.GetOptions{}))
		node.Annotations["keelson.io/volumes"] = `{"format":"keelson-volumes","version":1,` +
			`"content":{"room":{"":1},"sizes":{"pvc-db":-1}}}`
		must(c.core.Nodes().Update(c.Context(), node, metav1.UpdateOptions{}))
		c.settle()
		expect(c.T, "the PersistentVolume", c.volume("db"), nil)
	})
}

func TestAnErasureIsCalledOffForAVolumeThatIsBound(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.claim("db", 1)
		c.edit("db", func(v *corev1.PersistentVolume) { v.Annotations["keelson.io/delete"] = "true" })
		c.expectErasing("")
	})
}

func TestKeptVolumesGiveWayOldestFirstAndOnlyAsNeeded(t *testing.T) {
	inCluster(t, func(c *cluster) {
		for _, name := range []string{"x", "y", "z"} {
			c.claim(name, 2)
		}
		c.release("z", "x", "y")
		c.hold(map[string]int64{"x": 2, "y": 2, "z": 2})
		c.claim("fits", 4)
		c.expectErasing("")
		c.claim("hopeless", 7)
		c.expectEvent("the node has room for 6Gi")
		c.expectErasing("")
		c.claim("more", 1)
		c.expectErasing("z")
		c.expectEvent(
			"Warning VolumeGaveWay The data of the deleted claim shop/z is erased, since the claim shop/more needs",
		)

		grown := must(c.core.PersistentVolumeClaims("shop").Get(c.Context(), "more", metav1.GetOptions{}))
		grown.Spec.Resources.Requests = gibs(4)
		must(c.core.PersistentVolumeClaims("shop").Update(c.Context(), grown, metav1.UpdateOptions{}))
		c.settle()
		c.expectErasing("x z")
		expect(c.T, "the grown volume's size", sizeOf(c.volume("more").Spec.Capacity), 4*gi)
	})
}

func TestAKeptVolumeIsInTheWayOnlyWithWhatItHolds(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.claim("old", 8)
		c.release("old")
		c.hold(map[string]int64{"old": 2})
		c.claim("fits", 8)
		c.expectErasing("")
		c.claim("more", 1)
		c.expectErasing("old")
	})
}

func TestAVolumeDoesNotGiveWayToItsOwnEmptyReplacement(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.claim("old", 8)
		c.release("old")
		c.edit("old", func(v *corev1.PersistentVolume) { v.Spec.ClaimRef.Name = "db" })
		c.hold(map[string]int64{"old": 8})
		c.claim("db", 8)
		expect(c.T, "the new volume is made", c.volume("db") != nil, true)
		c.expectErasing("")
	})
}

func TestAnErasureFromARestoredBackupIsTakenBack(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.claim("db", 1)
		c.release("db")
		c.runFor(localpv.KeepFor + time.Hour)
		c.expectErasing("db")
		c.report("a", "one", localpv.Report{Outdated: []string{"pvc-db"}})
		c.settle()
		c.expectErasing("")
		policy := c.volume("db").Spec.PersistentVolumeReclaimPolicy
		expect(c.T, "its policy", policy, corev1.PersistentVolumeReclaimRetain)
	})
}

func TestNothingGivesWayToAVolumeThatCannotBeMade(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.claim("old", 10)
		c.release("old")
		c.hold(map[string]int64{"old": 10})
		c.client.PrependReactor("create", "persistentvolumes", func(k8stesting.Action) (bool, runtime.Object, error) {
			return true, nil, errRefused
		})
		c.claim("new", 1)
		c.expectErasing("")
	})
}

func TestLessRoomAloneErasesNothing(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.claim("db", 9)
		c.release("db")
		c.report("a", "one", localpv.Report{Room: map[string]int64{"": 5 * gi}})
		c.settle()
		c.expectErasing("")
	})
}

func TestOrphansTakeRoomAndNeverGiveWay(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.report("a", "one", localpv.Report{Orphans: []localpv.Orphan{{Name: "pvc-lost", Used: 7 * gi}}})
		c.claim("db", 4)
		c.expectEvent("the node has room for 3Gi; orphaned volumes hold 7Gi")
		c.expectErasing("")
	})
}

func TestANodeCanAskOnlyForItsOwnKeptVolumesToGiveWay(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.claim("live", 1)
		c.claim("old", 1)
		c.release("old")
		both := localpv.Report{GiveWay: []string{"pvc-live", "pvc-old"}}
		c.report("b", "one", both)
		c.settle()
		c.expectErasing("")
		c.report("a", "one", both)
		c.settle()
		c.expectErasing("old")
		c.expectEvent("VolumeGaveWay The data of the deleted claim shop/old is erased, since its disk is nearly full")
	})
}

func TestAVolumeThatIsBeingUndeletedDoesNotGiveWay(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.claim("db", 10)
		c.release("db")
		again := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "db", UID: "again"}}
		must(c.core.PersistentVolumeClaims("shop").Create(c.Context(), again, metav1.CreateOptions{}))
		c.edit("db", func(v *corev1.PersistentVolume) { v.Spec.ClaimRef.UID = again.UID }) // and still released
		c.claim("new", 1)
		c.expectErasing("")
	})
}

func TestAVolumeThatIsDeletedAgainIsKeptAfresh(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.claim("db", 1)
		c.release("db")
		c.runFor(6 * day)
		c.edit("db", func(v *corev1.PersistentVolume) { v.Spec.ClaimRef.UID = "again" })
		c.runFor(6 * day)
		c.expectErasing("")
	})
}

func TestAVolumeThatARestoreHasDeletedAgainIsRetained(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.claim("db", 1)
		c.release("db")
		c.report("a", "one", localpv.Report{Outdated: []string{"pvc-db"}})
		c.runFor(8 * day)
		c.expectErasing("")
		c.expectEvent("VolumeRetained")
	})
}

func TestAVolumeFollowsItsDiskToAReinstalledNode(t *testing.T) {
	found := func(disk string) localpv.Report {
		return localpv.Report{Orphans: []localpv.Orphan{{Name: "pvc-db", Disk: disk}}}
	}
	for name, test := range map[string]struct {
		happens func(*cluster)
		machine string
	}{
		"it has the directory":     {func(c *cluster) { c.report("a", "two", found("bulk")) }, "two"},
		"its disk is blank":        {func(c *cluster) { c.report("a", "two", localpv.Report{}) }, "one"},
		"it is on another disk":    {func(c *cluster) { c.report("a", "two", found("fast")) }, "one"},
		"another node says it has": {func(c *cluster) { c.report("b", "two", found("bulk")) }, "one"},
		"the old machine is still there": {func(c *cluster) {
			c.report("b", "one", localpv.Report{})
			c.report("a", "two", found("bulk"))
		}, "one"},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				c.claim("db", 1)
				c.edit("db", func(v *corev1.PersistentVolume) { v.Annotations[localpv.DiskAnnotation] = "bulk" })
				path := c.volume("db").Spec.Local.Path
				test.happens(c)
				c.settle()
				expect(c.T, "the volume's machine", c.volume("db").Labels[localpv.MachineLabel], test.machine)
				expect(c.T, "its path", c.volume("db").Spec.Local.Path, path)
			})
		})
	}
}
