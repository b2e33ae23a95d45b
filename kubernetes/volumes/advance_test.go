package volumes

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// volumeThatIs returns the volume "pvc-db" of a bound claim, changed by each of the words in turn.
func volumeThatIs(words string) *corev1.PersistentVolume {
	v := volumeOf("db", corev1.VolumeBound)
	count := func(hours int) {
		kept := localpv.Kept{Claim: string(v.Spec.ClaimRef.UID), Hours: hours}
		v.Annotations[localpv.KeptAnnotation] = string(must(localpv.KeptFormat.Encode(kept)))
		v.Labels = map[string]string{localpv.KeptLabel: "one"}
	}
	changes := map[string]func(){
		"bound":     func() { v.Status.Phase = corev1.VolumeBound },
		"pending":   func() { v.Status.Phase = corev1.VolumePending },
		"released":  func() { v.Status.Phase = corev1.VolumeReleased },
		"made":      func() { v.Annotations[localpv.MadeAnnotation] = "true" },
		"counted":   func() { count(167) },
		"expired":   func() { count(168) },
		"reclaimed": func() { v.Spec.ClaimRef.UID = "again" },
		"retained":  func() { v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain },
		"erasing":   func() { localpv.RequestErasure(v) },
	}
	for word := range strings.FieldsSeq(words) {
		changes[word]()
	}
	return v
}

func TestTheNextStepForAVolume(t *testing.T) {
	const name = "pvc-db"
	reports := map[string]nodeReport{
		"nothing":  {machine: "one"},
		"made":     {"one", localpv.Report{Sizes: map[string]int64{name: gi}}},
		"erased":   {"one", localpv.Report{Sizes: map[string]int64{name: localpv.Erased}}},
		"full":     {"one", localpv.Report{GiveWay: []string{name}}},
		"outdated": {"one", localpv.Report{Outdated: []string{name}, GiveWay: []string{name}}},

		"found, by a new machine":  {"two", localpv.Report{Orphans: []localpv.Orphan{{Name: name}}}},
		"erased, by a new machine": {"two", localpv.Report{Sizes: map[string]int64{name: localpv.Erased}}},
		"full, by a new machine":   {"two", localpv.Report{GiveWay: []string{name}}},
	}
	for _, c := range []struct {
		volume, report string
		want           step
	}{
		{"pending", "nothing", wait},
		{"pending", "made", recordMade},
		{"bound made", "made", followRequest},
		{"bound made", "full", followRequest},
		{"bound made", "erased", followRequest},
		{"bound made", "found, by a new machine", followDisk},
		{"released", "nothing", startCount},
		{"released", "full", startCount},
		{"released counted", "nothing", countHours},
		{"released counted", "full", eraseForSpace},
		{"released counted", "full, by a new machine", countHours},
		{"released expired", "nothing", eraseExpired},
		{"released expired", "outdated", retainForGood},
		{"released expired reclaimed", "nothing", startCount},
		{"released expired retained", "full", stopCount},
		{"released retained", "full", wait},
		{"bound expired", "full", stopCount},
		{"bound erasing", "erased", stopCount},
		{"released erasing", "nothing", wait},
		{"released erasing", "erased", deleteFromStore},
		{"released erasing", "erased, by a new machine", wait},
		{"released erasing", "outdated", wait}, // It was purged, which an operator asked for.
		{"released expired erasing", "outdated", retainForGood},
	} {
		got := nextStep(volumeThatIs(c.volume), map[string]nodeReport{"a": reports[c.report]})
		expect(t, "a volume that is "+c.volume+", with the report "+c.report, got, c.want)
	}
}

func TestWhichKeptVolumesAreInTheWayOfAClaim(t *testing.T) {
	// Of 100 GiB, a bound volume has 20, an orphan holds 10, and three kept volumes hold 10 each.
	volumes := map[string]*corev1.PersistentVolume{"pvc-live": volumeOf("live", corev1.VolumeBound)}
	report := localpv.Report{
		Room:    map[string]int64{"": 100 * gi},
		Orphans: []localpv.Orphan{{Name: "lost", Used: 10 * gi}, {Name: "elsewhere", Disk: "bulk", Used: 50 * gi}},
		Held:    map[string]int64{"pvc-x": 10 * gi, "pvc-y": 10 * gi, "pvc-z": 10 * gi},
	}
	for _, claim := range []string{"empty", "x", "y", "z"} {
		volumes["pvc-"+claim] = volumeOf(claim, corev1.VolumeReleased)
	}
	for name, c := range map[string]struct {
		claim, volume, disk string
		gib                 int
		want                string
	}{
		"it fits":                      {gib: 40},
		"one must go":                  {gib: 41, want: "pvc-x"},
		"all must go":                  {gib: 70, want: "pvc-x pvc-y pvc-z"},
		"it cannot fit":                {gib: 71, want: "no room"},
		"there is no such disk":        {gib: 1, disk: "fast", want: "no room"},
		"it has a kept volume's name":  {gib: 60, claim: "x", want: "pvc-y"},
		"it grows over its own volume": {gib: 60, volume: "pvc-live"},
	} {
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: c.claim}}
		claim.Spec.Resources.Requests = gibs(c.gib)
		found, err := inTheWay(volumes, report, c.disk, c.volume, claim)
		var got []string
		if errors.As(err, &noRoomError{}) {
			got = append(got, "no room")
		}
		for _, v := range found {
			got = append(got, v.Name)
		}
		expect(t, name, strings.Join(got, " "), c.want)
	}
}

func TestClaimsThatALocalVolumeCannotServeAreRefused(t *testing.T) {
	type spec = corev1.PersistentVolumeClaimSpec
	type modes = []corev1.PersistentVolumeAccessMode
	for name, c := range map[string]struct {
		spec    spec
		refused bool
	}{
		"one writer":     {spec{AccessModes: modes{corev1.ReadWriteOnce}}, false},
		"a filesystem":   {spec{VolumeMode: new(corev1.PersistentVolumeFilesystem)}, false},
		"a block device": {spec{VolumeMode: new(corev1.PersistentVolumeBlock)}, true},
		"many writers":   {spec{AccessModes: modes{corev1.ReadWriteOnce, corev1.ReadWriteMany}}, true},
		"many readers":   {spec{AccessModes: modes{corev1.ReadOnlyMany}}, true},
		"a clone":        {spec{DataSource: &corev1.TypedLocalObjectReference{}}, true},
		"a selector":     {spec{Selector: &metav1.LabelSelector{}}, true},
	} {
		expect(t, name+" is refused", unsupported(c.spec) != "", c.refused)
	}
}
