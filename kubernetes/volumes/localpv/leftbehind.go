package localpv

import (
	"crypto/sha256"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// withFreeName gives an orphan another name if a PersistentVolume of a machine in the cluster has its own. That is so
// for the copy that stays behind when a volume is restored elsewhere. The name is the same each time until it is used,
// so that an interrupted undelete finds its claim again.
func (i Inventory) withFreeName(v Volume) Volume {
	hasName := func(other Volume) bool { return other.Name == v.Name }
	holdsName := func(other Volume) bool { return hasName(other) && other.Object != nil && !other.Stranded }
	if v.State != Orphaned || v.checkUnclaimed() != nil || !slices.ContainsFunc(i.Volumes, holdsName) {
		return v
	}
	v.formerName = v.Name
	for attempt := 0; slices.ContainsFunc(i.Volumes, hasName); attempt++ {
		v.Name = NameFrom(fmt.Sprint(v.formerName, v.Place, attempt))
	}
	return v
}

// NameFrom returns a volume's name that follows from a text, and looks like the others.
func NameFrom(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("pvc-%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
}

// newObject returns the PersistentVolume for an orphan.
func (v Volume) newObject(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	object := New(v.Name, v.Place, v.filled(), claim)
	if v.formerName != "" {
		object.Annotations[TakesAnnotation] = v.formerName
	}
	return object
}

// isBeingTaken reports whether a node has been told to rename an orphan.
func isBeingTaken(volumes []corev1.PersistentVolume, place Place, orphan string) bool {
	return slices.ContainsFunc(volumes, func(v corev1.PersistentVolume) bool {
		name, takes := v.Annotations[TakesAnnotation]
		return takes && name == orphan && PlaceOf(&v) == place
	})
}
