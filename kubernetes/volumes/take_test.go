package volumes

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

func taking(orphan string, phase corev1.PersistentVolumePhase) *corev1.PersistentVolume {
	v := volumeOf("new", phase)
	v.Annotations[localpv.MadeAnnotation], v.Annotations[localpv.TakesAnnotation] = "true", orphan
	return v
}

func TestAnOrphanIsRenamedOnceForTheVolumeThatTakesIt(t *testing.T) {
	f, d := newDirectories(t)
	old, v := volumeOf("old", corev1.VolumeBound), taking("pvc-old", corev1.VolumeBound)
	syncAll(t, f, old)
	d.write(t, "pvc-old", "table", gi)
	report := syncAll(t, f, v)
	expect(t, "the directories", d.entries(), "pvc-new pvc-new.json")
	expect(t, "what it holds", must(d.measure(d.dir+"/pvc-new")).Bytes, gi)
	expect(t, "the next step", nextStep(v, map[string]nodeReport{"a": {"one", report}}), recordTaken)

	syncAll(t, f, old, v)
	syncAll(t, f, v)
	expect(t, "with another orphan of that name", d.entries(), "pvc-new pvc-new.json pvc-old pvc-old.json")
}

func TestAnOrphanIsPurgedUnderAnotherName(t *testing.T) {
	f, d := newDirectories(t)
	syncAll(t, f, volumeOf("old", corev1.VolumeBound))
	v := taking("pvc-old", corev1.VolumeReleased)
	localpv.RequestErasure(v)
	for range 2 {
		expect(t, "its size", syncAll(t, f, v).Sizes["pvc-new"], localpv.Erased)
	}
	expect(t, "the directories", d.entries(), "")
}

func TestOnlyAnOrphanIsTaken(t *testing.T) {
	f, d := newDirectories(t)
	old := volumeOf("old", corev1.VolumeBound)
	syncAll(t, f, old)
	for _, name := range []string{"pvc-old", "./pvc-old", "..", "", "pvc-old.json"} {
		if _, err := f.sync([]*corev1.PersistentVolume{old, taking(name, corev1.VolumeBound)}); err == nil {
			t.Errorf("%q was accepted", name)
		}
		expect(t, "the directories", d.entries(), "pvc-old pvc-old.json")
	}
}
