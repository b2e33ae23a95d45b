package volumebackup

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/services/cluster/kubeclient"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/backupset"
)

type objects struct {
	claim  *corev1.PersistentVolumeClaim
	volume *corev1.PersistentVolume
}

// inventoryOf takes a claim and its volume as the provisioner writes them, after a change.
func inventoryOf(t *testing.T, change func(objects)) inventory {
	o := objects{claim: &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", UID: "1", Annotations: map[string]string{}},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: "pvc-1"},
	}}
	record := localpv.Record{
		Size:        3 << 30,
		Class:       "local",
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Policy:      corev1.PersistentVolumeReclaimDelete,
	}
	o.volume = localpv.New("pvc-1", localpv.Place{Node: "a", Machine: "m", Disk: "fast"}, record, o.claim)
	change(o)
	s := stocktaking{claims: map[binding]claim{}}
	s.addClaim(throughJSON[kubeclient.Claim](t, o.claim))
	s.addVolume(throughJSON[kubeclient.Volume](t, o.volume))
	return s.inventory
}

func throughJSON[T any](t *testing.T, object metav1.Object) (read T) {
	text, err := json.Marshal(object)
	check(t, err)
	check(t, json.Unmarshal(text, &read))
	return read
}

func TestAVolumeIsReadAsItsProvisionerWritesIt(t *testing.T) {
	found := inventoryOf(t, func(o objects) {
		o.claim.Labels = map[string]string{"app": "db"}
		o.claim.Annotations = map[string]string{
			"keelson.io/backup-pause":         "45s",
			"pv.kubernetes.io/bind-completed": "yes",
			"example.com/huge":                strings.Repeat("x", maxClaimMetadata),
		}
	})
	want := backupset.Details{
		Namespace:   "shop",
		Claim:       "db",
		Node:        "a",
		Machine:     "m",
		Disk:        "fast",
		Size:        3 << 30,
		Class:       "local",
		AccessModes: []string{"ReadWriteOnce"},
		Policy:      "Delete",
		Labels:      map[string]string{"app": "db"},
		Annotations: map[string]string{"keelson.io/backup-pause": "45s"},
	}
	v := found.volumes[0]
	if diff := cmp.Diff(want, v.Details); diff != "" || v.Name != "pvc-1" || v.maxPause != 45*time.Second {
		t.Errorf("%s may be paused for %s, and differs:\n%s", v.Name, v.maxPause, diff)
	}
}

func TestWhichVolumesAreBackedUp(t *testing.T) {
	annotate := func(key, value string) func(objects) {
		return func(o objects) { o.claim.Annotations[key] = value }
	}
	type counts struct{ volumes, optedOut, mistakes int }
	for name, c := range map[string]struct {
		change func(objects)
		want   counts
	}{
		"opted out":          {annotate(OptOutAnnotation, "false"), counts{optedOut: 1}},
		"opted in":           {annotate(OptOutAnnotation, "true"), counts{volumes: 1}},
		"mistyped":           {annotate(OptOutAnnotation, "flase"), counts{volumes: 1, mistakes: 1}},
		"empty":              {annotate(OptOutAnnotation, ""), counts{volumes: 1, mistakes: 1}},
		"a mistyped pause":   {annotate("keelson.io/backup-pause", "45"), counts{volumes: 1, mistakes: 1}},
		"not Keelson's":      {func(o objects) { o.volume.Labels = nil }, counts{}},
		"with no claim":      {func(o objects) { o.volume.Spec.ClaimRef = nil }, counts{}},
		"an earlier claim's": {func(o objects) { o.claim.UID = "2" }, counts{}},
		"not yet bound":      {func(o objects) { o.claim.Spec.VolumeName = "" }, counts{}},
		"just undeleted": {
			func(o objects) { o.volume.Labels = map[string]string{localpv.KeptLabel: "m"} }, counts{volumes: 1},
		},
	} {
		found := inventoryOf(t, c.change)
		if got := (counts{len(found.volumes), len(found.optedOut), len(found.mistakes)}); got != c.want {
			t.Errorf("%s: got %+v, and want %+v", name, got, c.want)
		}
	}
}

func TestTheReportNamesTheVolumesThatStillExistAndHaveNoBackup(t *testing.T) {
	l := lead{found: newLab(t, "a1", "b1").found}
	for _, settings := range []config.Backups{{}, {Off: true, S3: &config.S3{}}} {
		if r := l.report(settings); r.Reason != reason.VolumesNotBackedUp || len(r.Missing) != 2 {
			t.Errorf("with %+v the report is %+v", settings, r)
		}
	}
	l.last.missing = map[string]string{"b1": "it is down", "deleted": "it is down"}
	r := l.report(config.Backups{S3: &config.S3{}})
	if r.Reason != reason.BackupPartial || len(r.Missing) != 1 || r.Missing[0].ClaimName() != "shop/b1" {
		t.Errorf("with a bucket the report is %+v", r)
	}
}

func TestAVolumeIsNotCapturedUntilItIsRecordedAsMade(t *testing.T) {
	for want, change := range map[string]func(objects){
		notYetMade: func(objects) {},
		"":         func(o objects) { o.volume.Annotations[localpv.MadeAnnotation] = "true" },
	} {
		member := &membership.Member{Name: "a", MachineID: "m"}
		if got := whyOutOfReach(inventoryOf(t, change).volumes[0], member); got != want {
			t.Errorf("got %q, and want %q", got, want)
		}
	}
}
