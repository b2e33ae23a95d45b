package volumes

import (
	"errors"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/storage/volumedir"
)

const (
	// recordSuffix follows a directory's name, to make that of its record.
	recordSuffix = volumedir.RecordSuffix
	// maxClaims is how many of a directory's claims its record remembers.
	maxClaims = 32
)

// errOutdated is for a kept volume whose directory has had a later claim. The volume is then from a restored backup.
var errOutdated = errors.New("the directory has had another claim since")

// saveRecord brings the record beside a directory up to date. It leaves one that a later release wrote, and replaces
// one that is damaged. A volume that has no claim keeps the name of its last one.
func saveRecord(path string, record localpv.Record, kept bool) error {
	old, err := localpv.RecordFormat.Load(path + recordSuffix)
	if errors.Is(err, atomicfile.ErrNewer) {
		return err
	}
	if record.Claim == "" {
		record.Namespace, record.Claim = old.Namespace, old.Claim
	}
	if kept && isSuperseded(old, record) {
		return errOutdated
	}
	isPresent := func(uid types.UID) bool { return slices.Contains(record.ClaimUIDs, uid) }
	all := append(slices.DeleteFunc(slices.Clone(old.ClaimUIDs), isPresent), record.ClaimUIDs...)
	record.ClaimUIDs = all[max(len(all)-maxClaims, 0):]
	if err == nil && reflect.DeepEqual(old, record) {
		return nil
	}
	return localpv.RecordFormat.Save(path+recordSuffix, record)
}

// hasHadLaterClaim reports whether the record beside a volume's directory knows a claim after the volume's own.
func hasHadLaterClaim(path string, v *corev1.PersistentVolume) bool {
	old, _ := localpv.RecordFormat.Load(path + recordSuffix) // with none, no claim is known
	return isSuperseded(old, localpv.RecordOf(v))
}

// isSuperseded reports whether the stored record knows a claim that came after the one in the new record.
func isSuperseded(old, record localpv.Record) bool {
	i := slices.IndexFunc(old.ClaimUIDs, func(uid types.UID) bool { return slices.Contains(record.ClaimUIDs, uid) })
	return i >= 0 && i < len(old.ClaimUIDs)-1
}

// wasCounted tells a volume that was kept until it was to be erased from one that was retained, and then purged.
func wasCounted(v *corev1.PersistentVolume) bool {
	_, counted := localpv.KeptOf(v)
	return counted
}
