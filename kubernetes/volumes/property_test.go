package volumes

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// A history is an active controller and a node, to which an operator and chance do things in any order.
type history struct {
	*cluster
	t           *rapid.T
	disk        *plainDisk
	directories *directories
	// data has what is known of each volume that holds data, by the name of its first claim.
	data map[string]*data
	// serial makes names and UIDs unique.
	serial int
}

type data struct {
	// deleted is when its claim was deleted. It is zero while there is a claim.
	deleted  time.Time
	retained bool
	// spaceNeeded says that the disk was full, or that another claim needed room, while it had no claim.
	spaceNeeded bool
}

// A failure prints its seed, and -rapid.seed replays it.
func TestDataIsErasedOnlyAWeekAfterItsClaimOrForItsSpace(t *testing.T) {
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			h := &history{cluster: newCluster(t), t: t, data: map[string]*data{}}
			h.disk = &plainDisk{dir: must(os.MkdirTemp(base, ""))} //nolint:usetesting // rapid has no TempDir
			h.restartNode()
			h.syncNode()
			events := []func(){
				h.addClaim, h.deleteClaim, h.deleteClaim, h.undelete, h.retain,
				h.passTime, h.passTime, h.fillDisk, h.syncNode, h.restartNode, h.elect,
			}
			h.addClaim()
			for range rapid.IntRange(4, 12).Draw(t, "events") {
				events[rapid.IntRange(0, len(events)-1).Draw(t, "event")]()
				h.checkData()
			}
			h.checkThatKeptDataExpires()
		})
	})
}

func (h *history) restartNode() { h.directories = &directories{disks: h.disk} }

func (h *history) syncNode() {
	var all []*corev1.PersistentVolume
	for _, v := range must(h.core.PersistentVolumes().List(h.Context(), metav1.ListOptions{})).Items {
		all = append(all, &v)
	}
	own := node{name: "a", machine: "one"}.own(all, nil)
	h.report("a", "one", must(h.directories.sync(own)))
	h.settle()
}

// pick returns the name of some data for which suits holds, or "".
func (h *history) pick(suits func(*data) bool) string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(h.data)), func(name string) bool { return !suits(h.data[name]) })
	if len(names) == 0 {
		return ""
	}
	return rapid.SampledFrom(names).Draw(h.t, "volume")
}

func (h *history) needSpace() {
	for _, d := range h.data {
		d.spaceNeeded = d.spaceNeeded || !d.deleted.IsZero()
	}
}

// addClaim makes a volume of 30 GiB and fills it. The disk has room for two.
func (h *history) addClaim() {
	h.serial++
	name := fmt.Sprint("claim", h.serial)
	h.claim(name, 30)
	if h.volume(name) == nil {
		return
	}
	if len(h.data) >= 2 {
		h.needSpace()
	}
	h.syncNode()
	h.disk.write(h.t, "pvc-"+name, "table", 30*gi)
	h.data[name] = &data{}
}

func (h *history) deleteClaim() {
	if name := h.pick(func(d *data) bool { return d.deleted.IsZero() }); name != "" {
		h.data[name].deleted = time.Now()
		h.release(name)
	}
}

// undelete leaves the volume released for a moment, in which anything may happen to it.
func (h *history) undelete() {
	name := h.pick(func(d *data) bool { return !d.deleted.IsZero() })
	if name == "" || localpv.ToBeErased(h.volume(name)) {
		return
	}
	h.serial++
	uid := types.UID(fmt.Sprint("again", h.serial))
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: uid}}
	must(h.core.PersistentVolumeClaims("shop").Create(h.Context(), claim, metav1.CreateOptions{}))
	h.data[name] = &data{retained: h.data[name].retained}
	h.edit(name, func(v *corev1.PersistentVolume) { v.Spec.ClaimRef.UID = uid })
	if rapid.Bool().Draw(h.t, "full meanwhile") {
		h.fillDisk()
	}
	h.edit(name, func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeBound })
}

func (h *history) retain() {
	name := h.pick(func(d *data) bool { return !d.retained })
	if name == "" || localpv.ToBeErased(h.volume(name)) {
		return
	}
	h.data[name].retained = true
	h.edit(name, func(v *corev1.PersistentVolume) {
		v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	})
}

func (h *history) passTime() {
	time.Sleep(rapid.SampledFrom([]time.Duration{time.Hour, 4 * day, 7*day - time.Minute}).Draw(h.t, "time"))
	h.settle()
	h.syncNode()
}

func (h *history) fillDisk() {
	h.needSpace()
	h.disk.others.bytes = 100 * gi
	h.syncNode()
	h.syncNode()
	h.disk.others.bytes = 0
	h.syncNode()
}

func (h *history) checkData() {
	for name, d := range h.data {
		if _, err := os.Stat(filepath.Join(h.disk.dir, "pvc-"+name, "table")); err == nil {
			continue
		}
		switch {
		case d.deleted.IsZero():
			h.t.Fatalf("%s was erased while it had a claim", name)
		case d.retained:
			h.t.Fatalf("%s was erased although it was retained", name)
		case !d.spaceNeeded && time.Since(d.deleted) < localpv.KeepFor:
			h.t.Fatalf("%s was erased after %s, although there was room", name, time.Since(d.deleted))
		}
		delete(h.data, name)
	}
}

func (h *history) checkThatKeptDataExpires() {
	h.settle()
	time.Sleep(localpv.KeepFor)
	h.settle()
	h.syncNode()
	h.checkData()
	for name, d := range h.data {
		if !d.deleted.IsZero() && !d.retained {
			h.t.Fatalf("%s has not expired", name)
		}
	}
}
