package volumes

import (
	"errors"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

const (
	// recordSuffix follows a folder's name, to make that of its record.
	recordSuffix = ".json"
	// maxClaims is how many of a folder's claims its record remembers.
	maxClaims = 32
)

// errOutdated is for a kept volume whose folder has had a later claim. The volume is then from a restored backup.
var errOutdated = errors.New("the folder has had another claim since")

// saveRecord brings the record beside a folder up to date. It leaves one that a later release wrote, and replaces one
// that is damaged. A volume that has no claim now keeps the name of its last.
func saveRecord(path string, record localpv.Record, kept bool) error {
	old, err := localpv.RecordFormat.Load(path + recordSuffix)
	if errors.Is(err, durable.ErrNewer) {
		return err
	}
	if record.Claim == "" {
		record.Namespace, record.Claim = old.Namespace, old.Claim
	}
	isPresent := func(uid types.UID) bool { return slices.Contains(record.ClaimUIDs, uid) }
	if i := slices.IndexFunc(old.ClaimUIDs, isPresent); kept && i >= 0 && i < len(old.ClaimUIDs)-1 {
		return errOutdated
	}
	all := append(slices.DeleteFunc(slices.Clone(old.ClaimUIDs), isPresent), record.ClaimUIDs...)
	record.ClaimUIDs = all[max(len(all)-maxClaims, 0):]
	if err == nil && reflect.DeepEqual(old, record) {
		return nil
	}
	return localpv.RecordFormat.Save(path+recordSuffix, record)
}
