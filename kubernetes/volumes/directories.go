package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/services/workload/reserved"
	"github.com/keelson-os/keelson/storage/quota"
	"github.com/keelson-os/keelson/storage/volumedir"
)

const (
	// maxOrphans keeps a report within the size that an annotation may have.
	maxOrphans = 256
	// furtherDiskShare is the percentage of a further disk that may be claimed.
	furtherDiskShare = 98
)

// directories are the volumes on a machine's disks.
type directories struct {
	disks disks
	// kubelet is the operator's part of the kubelet's configuration.
	kubelet config.Object
	// sizes and records are what the last pass found done.
	sizes   map[string]int64
	records map[string]localpv.Record
}

// sync makes the directories match the volumes, which are sorted by [localpv.OldestFirst]. It goes on past a
// volume that fails, and its report is true even if it also returns an error.
func (f *directories) sync(volumes []*corev1.PersistentVolume) (localpv.Report, error) {
	report := localpv.Report{Room: map[string]int64{}, Sizes: map[string]int64{}, Held: map[string]int64{}}
	records := map[string]localpv.Record{}
	var errs []error
	before := f.disks.list()
	for _, name := range slices.Sorted(maps.Keys(before)) {
		errs = append(errs, volumedir.Sweep(before[name].dir))
	}
	for _, v := range volumes {
		name := localpv.PlaceOf(v).Disk
		d, mounted := before[name]
		if !mounted {
			errs = append(errs, fmt.Errorf("the volume %s: its disk %q is not mounted", v.Name, name))
			continue
		}
		if err := takeOrphan(d.dir, v, volumes); err != nil {
			errs = append(errs, fmt.Errorf("the volume %s: %w", v.Name, err))
			continue
		}
		err := f.syncVolume(filepath.Join(d.dir, v.Name), v, report.Sizes, records)
		if errors.Is(err, errOutdated) {
			report.Outdated = append(report.Outdated, v.Name)
			continue
		}
		errs = append(errs, err)
	}
	f.sizes, f.records = report.Sizes, records

	// The disks are measured again, since what has just been erased may have freed enough.
	after := f.disks.list()
	for _, name := range slices.Sorted(maps.Keys(after)) {
		errs = append(errs, f.survey(&report, name, after[name], volumes))
	}
	if len(report.Orphans) > maxOrphans {
		report.Orphans, report.Unlisted = report.Orphans[:maxOrphans], len(report.Orphans)-maxOrphans
	}
	return report, errors.Join(errs...)
}

// syncVolume brings one directory and its record up to date, and adds to sizes and records what is then done.
func (f *directories) syncVolume(
	path string, v *corev1.PersistentVolume, sizes map[string]int64, records map[string]localpv.Record,
) error {
	// A controller that was restored from a backup may have let the volume expire while this node was away.
	if localpv.ToBeErased(v) && wasCounted(v) && hasHadLaterClaim(path, v) {
		return errOutdated
	}
	size, err := f.resize(path, v)
	if err != nil {
		return fmt.Errorf("the volume %s: %w", v.Name, err)
	}
	sizes[v.Name] = size
	if size == localpv.Erased {
		return nil
	}
	record := localpv.RecordOf(v)
	if !reflect.DeepEqual(record, f.records[v.Name]) {
		if err := saveRecord(path, record, localpv.IsKept(v)); err != nil {
			return fmt.Errorf("the record of the volume %s: %w", v.Name, err)
		}
	}
	records[v.Name] = record
	return nil
}

// resize makes, limits or erases a directory, unless that is done. It returns the size that the directory then has.
func (f *directories) resize(path string, v *corev1.PersistentVolume) (int64, error) {
	size := sizeOf(v.Spec.Capacity)
	if localpv.ToBeErased(v) {
		size = localpv.Erased
	}
	switch {
	case f.sizes[v.Name] == size:
		return size, nil
	case size == localpv.Erased:
		return size, erase(path)
	case metav1.HasAnnotation(v.ObjectMeta, localpv.MadeAnnotation):
		return size, f.disks.limit(path, size)
	default:
		return size, f.disks.create(path, size)
	}
}

func erase(path string) error {
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	if err := os.RemoveAll(path + recordSuffix); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(path))
}

// survey adds a disk's room and orphans to the report, and the volumes that are to give way on it.
func (f *directories) survey(report *localpv.Report, name string, d disk, volumes []*corev1.PersistentVolume) error {
	report.Room[name] = d.total.bytes / 100 * furtherDiskShare
	if name == "" {
		report.Room[name] = reserved.ForClaims(d.total.bytes)
	}
	var least space
	least.bytes, least.inodes = reserved.GiveWayAt(name, d.total.bytes, d.total.inodes, f.kubelet)
	named := map[string]bool{}
	var kept []string
	for _, v := range volumes {
		if localpv.PlaceOf(v).Disk != name {
			continue
		}
		named[v.Name] = true
		if localpv.IsKept(v) && report.Sizes[v.Name] > 0 && !slices.Contains(report.Outdated, v.Name) {
			kept = append(kept, v.Name)
		}
	}
	held, measureErr := f.measure(d, kept)
	if measureErr == nil {
		for i, name := range kept {
			report.Held[name] = held[i].bytes
		}
		report.GiveWay = append(report.GiveWay, kept[:giveWay(d, least, held)]...)
	}
	orphans, orphansErr := f.orphans(name, d, named)
	report.Orphans = append(report.Orphans, orphans...)
	return errors.Join(measureErr, orphansErr)
}

// orphans returns a disk's directories that no volume names. It includes those whose size or record cannot be read.
func (f *directories) orphans(name string, d disk, named map[string]bool) ([]localpv.Orphan, error) {
	entries, err := os.ReadDir(d.dir)
	if err != nil {
		return nil, err
	}
	var found []localpv.Orphan
	var errs []error
	for _, entry := range entries {
		if !entry.IsDir() || named[entry.Name()] || strings.HasSuffix(entry.Name(), quota.Unfinished) {
			continue
		}
		path := filepath.Join(d.dir, entry.Name())
		usage, err := f.disks.measure(path)
		errs = append(errs, err)
		record, err := localpv.RecordFormat.Load(path + recordSuffix)
		if err != nil {
			record = localpv.Record{Size: usage.Limit}
		}
		if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		record.ClaimUIDs = nil // They would only swell the report.
		found = append(found, localpv.Orphan{Name: entry.Name(), Disk: name, Used: usage.Bytes, Record: record})
	}
	return found, errors.Join(errs...)
}
