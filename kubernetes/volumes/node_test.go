package volumes

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/storage/quota"
)

// plainDisk is a data partition of 100 GiB in a directory that has no quotas. Its files are sparse, and count by their
// length.
type plainDisk struct {
	dir string
	// others is what images and logs take.
	others space
}

const inodes = 100_000

func (d *plainDisk) list() map[string]disk {
	used := must(d.measure(d.dir))
	free := space{100*gi - d.others.bytes - used.Bytes, inodes - d.others.inodes - used.Inodes}
	return map[string]disk{"": {dir: d.dir, total: space{100 * gi, inodes}, free: free}}
}

func (d *plainDisk) create(path string, _ int64) error { return os.MkdirAll(path, 0o777) }

func (d *plainDisk) limit(path string, _ int64) error {
	_, err := os.Stat(path)
	return err
}

func (d *plainDisk) measure(path string) (usage quota.Usage, err error) {
	err = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			usage.Bytes, usage.Inodes = usage.Bytes+info.Size(), usage.Inodes+1
		}
		return err
	})
	return usage, err
}

func (d *plainDisk) write(t T, volume, file string, size int64) {
	t.Helper()
	f := must(os.Create(filepath.Join(d.dir, volume, file)))
	defer f.Close()
	if err := f.Truncate(size); err != nil {
		t.Fatal(err)
	}
}

func (d *plainDisk) entries() string {
	var names []string
	for _, entry := range must(os.ReadDir(d.dir)) {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}

func newDirectories(t *testing.T) (*directories, *plainDisk) {
	d := &plainDisk{dir: t.TempDir()}
	return &directories{disks: d}, d
}

func volumeOf(claim string, phase corev1.PersistentVolumePhase) *corev1.PersistentVolume {
	record := localpv.Record{
		Size:        20 * gi,
		Class:       "local",
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod},
		Policy:      corev1.PersistentVolumeReclaimDelete,
	}
	owner := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: claim, UID: types.UID(claim)},
	}
	v := localpv.New("pvc-"+claim, localpv.Place{Node: "a", Machine: "one"}, record, owner)
	v.Status.Phase = phase
	return v
}

func syncAll(t *testing.T, f *directories, volumes ...*corev1.PersistentVolume) localpv.Report {
	t.Helper()
	report, err := f.sync(volumes)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func TestADirectoryOfTheFirstReleaseGetsARecordAndIsListedByIt(t *testing.T) {
	f, d := newDirectories(t)
	for _, name := range []string{"pvc-db", "pvc-nameless", "pvc-half" + quota.Unfinished} {
		must(0, os.Mkdir(filepath.Join(d.dir, name), 0o777))
	}
	d.write(t, "pvc-db", "table", 3*gi)
	v := volumeOf("db", corev1.VolumeBound)
	v.Annotations[localpv.MadeAnnotation] = "true"
	syncAll(t, f, v)

	record := localpv.RecordOf(v)
	record.ClaimUIDs = nil
	want := []localpv.Orphan{{Name: "pvc-db", Used: 3 * gi, Record: record}, {Name: "pvc-nameless"}}
	if got := syncAll(t, &directories{disks: d}).Orphans; !reflect.DeepEqual(got, want) {
		t.Errorf("with no PersistentVolumes, the orphans are %+v, and should be %+v", got, want)
	}
}

func TestOnlyTheAnnotationErasesADirectory(t *testing.T) {
	f, d := newDirectories(t)
	released, doomed := volumeOf("released", corev1.VolumeReleased), volumeOf("doomed", corev1.VolumeReleased)
	rebound := volumeOf("rebound", corev1.VolumeBound)
	syncAll(t, f, released, doomed, rebound, volumeOf("missing", corev1.VolumeBound))
	doomed.Annotations["keelson.io/delete"], rebound.Annotations["keelson.io/delete"] = "true", "true"
	report := syncAll(t, f, released, doomed, rebound)
	expect(t, "the doomed one's size", report.Sizes["pvc-doomed"], localpv.Erased)
	expect(t, "what is left", d.entries(),
		"pvc-missing pvc-missing.json pvc-rebound pvc-rebound.json pvc-released pvc-released.json")
}

func TestALostDirectoryIsNotMadeAfresh(t *testing.T) {
	f, d := newDirectories(t)
	v := volumeOf("db", corev1.VolumeBound)
	v.Annotations[localpv.MadeAnnotation] = "true"
	if report, err := f.sync([]*corev1.PersistentVolume{v}); err == nil || len(report.Sizes) > 0 || d.entries() != "" {
		t.Errorf("the report is %+v, the disk has %q, and the error is: %v", report, d.entries(), err)
	}
}

func TestADamagedRecordIsReplacedAndALaterReleasesIsNot(t *testing.T) {
	const later = `{"format":"keelson-volume","version":2,"content":{}}`
	for text, stays := range map[string]bool{"{": false, later: true} {
		f, d := newDirectories(t)
		path := filepath.Join(d.dir, "pvc-db.json")
		must(0, os.WriteFile(path, []byte(text), 0o600))
		report, _ := f.sync([]*corev1.PersistentVolume{volumeOf("db", corev1.VolumeBound)})
		expect(t, "the volume's size", report.Sizes["pvc-db"], 20*gi)
		expect(t, text+" stays", string(must(os.ReadFile(path))) == text, stays)
	}
}

func TestAKeptVolumeFromBeforeAnUndeleteIsOutdated(t *testing.T) {
	f, d := newDirectories(t)
	inBackup := volumeOf("db", corev1.VolumeReleased)
	expect(t, "outdated ones", len(syncAll(t, f, inBackup).Outdated), 0)
	undeleted := volumeOf("db", corev1.VolumeBound)
	undeleted.Spec.ClaimRef.UID = "again"
	syncAll(t, f, undeleted)
	d.write(t, "pvc-db", "table", 95*gi)
	report := syncAll(t, f, inBackup)
	expect(t, "outdated ones, and those to give way", fmt.Sprint(report.Outdated, report.GiveWay), "[pvc-db] []")

	expired := inBackup.DeepCopy()
	count := localpv.Kept{Claim: string(expired.Spec.ClaimRef.UID), Hours: 168}
	expired.Annotations[localpv.KeptAnnotation] = string(must(localpv.KeptFormat.Encode(count)))
	localpv.RequestErasure(expired)
	expect(t, "outdated ones, though to be erased", fmt.Sprint(syncAll(t, f, expired).Outdated), "[pvc-db]")
	expect(t, "the disk", d.entries(), "pvc-db pvc-db.json")

	purged := inBackup.DeepCopy()
	localpv.RequestErasure(purged)
	syncAll(t, f, purged)
	expect(t, "the disk after a purge", d.entries(), "")
}

func TestANodeSaysWhatItsKeptVolumesHold(t *testing.T) {
	f, d := newDirectories(t)
	kept, bound := volumeOf("db", corev1.VolumeReleased), volumeOf("web", corev1.VolumeBound)
	syncAll(t, f, kept, bound)
	d.write(t, "pvc-db", "table", 3)
	d.write(t, "pvc-web", "page", 5)
	expect(t, "what is held", fmt.Sprint(syncAll(t, f, kept, bound).Held), "map[pvc-db:3]")
}

func TestKeptVolumesAreOfferedBeforePodsAreEvicted(t *testing.T) {
	for name, c := range map[string]struct {
		free    space
		each    int64
		kubelet string
		want    string
	}{
		"there is room":          {space{8 * gi, inodes / 2}, gi, "{}", ""},
		"one is enough":          {space{6*gi + gi/2, inodes / 2}, gi, "{}", "pvc-first"},
		"two are needed":         {space{5*gi + gi/2, inodes / 2}, gi, "{}", "pvc-first pvc-second"},
		"all are too little":     {space{gi, inodes / 2}, gi, "{}", "pvc-first pvc-second pvc-third"},
		"they hold next to none": {space{gi, inodes / 2}, 1 << 20, "{}", ""},
		"inodes run short":       {space{50 * gi, 6970}, 1, "{}", "pvc-first"},
		"eviction is set earlier": {space{21*gi + gi/2, inodes / 2}, gi,
			`{"evictionHard":{"nodefs.available":"20%"}}`, "pvc-first"},
		"soft eviction is set": {space{11*gi + gi/2, inodes / 2}, gi,
			`{"evictionSoft":{"imagefs.available":"10Gi"}}`, "pvc-first"},
		"eviction is off": {space{4 * gi, inodes / 2}, gi,
			`{"evictionHard":{"nodefs.available":"100%","imagefs.available":"0%"}}`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f, d := newDirectories(t)
			f.kubelet = config.Object{}
			must(0, json.Unmarshal([]byte(c.kubelet), &f.kubelet))
			volumes := []*corev1.PersistentVolume{volumeOf("live", corev1.VolumeBound)}
			for _, claim := range []string{"first", "second", "third"} {
				volumes = append(volumes, volumeOf(claim, corev1.VolumeReleased))
			}
			syncAll(t, f, volumes...)
			for _, v := range volumes {
				for file := range 64 {
					d.write(t, v.Name, fmt.Sprint(file), c.each/64)
				}
			}
			free := d.list()[""].free
			d.others = space{free.bytes - c.free.bytes, free.inodes - c.free.inodes}
			expect(t, "those to give way", strings.Join(syncAll(t, f, volumes...).GiveWay, " "), c.want)
		})
	}
}

func TestOnlySoManyOrphansAreReported(t *testing.T) {
	f, d := newDirectories(t)
	for i := range maxOrphans + 3 {
		must(0, os.Mkdir(filepath.Join(d.dir, fmt.Sprint("pvc-", i)), 0o777))
	}
	report := syncAll(t, f)
	expect(t, "listed and unlisted", fmt.Sprint(len(report.Orphans), report.Unlisted), "256 3")
}

func TestANodeAndTheActiveControllerFreeAFillingDiskWithinSeconds(t *testing.T) {
	f, d := newDirectories(t)
	inCluster(t, func(c *cluster) {
		// The fake apiserver's watches ignore selectors, so both of the node's caches see every volume.
		n := node{name: "a", machine: "one", reader: c.client, self: c.client, directories: f}
		go func() { must(0, n.run(c.Context(), func(string) {})) }()
		for _, claim := range []string{"live", "newer", "older"} {
			c.claim(claim, 10)
			d.write(c.T, "pvc-"+claim, "table", 10*gi)
		}
		c.release("older", "newer")
		expect(c.T, "with room, the disk has", d.entries(),
			"pvc-live pvc-live.json pvc-newer pvc-newer.json pvc-older pvc-older.json")

		d.others.bytes = 64 * gi
		time.Sleep(2 * time.Second)
		c.settle()
		expect(c.T, "under pressure, the disk has", d.entries(), "pvc-live pvc-live.json pvc-newer pvc-newer.json")
		expect(c.T, "the older PersistentVolume", c.volume("older"), nil)
	})
}
