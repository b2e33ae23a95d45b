// Package localpv says how a local volume is written down in Kubernetes, and lists, undeletes and purges such volumes.
// The active controller, the nodes and the CLI share it. Package volumes explains who does what.
package localpv

import (
	"cmp"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/volume"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
)

// Provisioner is the name that classes of local volumes give.
const Provisioner = "keelson.io/local"

// KeepFor is how long the volume of a deleted claim is kept, unless its space is needed.
const KeepFor = 7 * 24 * time.Hour

// Labels and annotations of a PersistentVolume.
const (
	// MachineLabel holds the ID of the volume's machine, so that a later machine with the same node name does not
	// take the volume for its own.
	MachineLabel = "keelson.io/machine"
	// KeptLabel takes the place of MachineLabel while the volume of a deleted claim is kept. A controller of the first
	// release would erase such a volume at once, and it does not see one that lacks MachineLabel.
	KeptLabel = "keelson.io/kept-on"
	// KeptAnnotation holds a [Kept].
	KeptAnnotation = "keelson.io/kept"
	// DiskAnnotation names the volume's further disk. It is empty for the data partition.
	DiskAnnotation = "keelson.io/disk"
	// MadeAnnotation keeps a directory that was lost with its disk from being made afresh, empty.
	MadeAnnotation = "keelson.io/made"
	// EraseAnnotation is the only thing that has a node erase a directory.
	EraseAnnotation = "keelson.io/delete"
	// TakesAnnotation names an orphan on the volume's disk, which the node renames to be the volume's directory. It is
	// for the copy that a moved volume has left behind, whose own name is still in use.
	TakesAnnotation = "keelson.io/takes"
)

// ReportAnnotation holds a Node's [Report].
const ReportAnnotation = "keelson.io/volumes"

// Erased is a volume's size in a report once its directory is gone.
const Erased = -1

// A Report is what a node says of its disks. It is believed only about the volumes that name that node.
type Report struct {
	// Room is how much may be claimed on each disk. The data partition has no name.
	Room map[string]int64 `json:"room"`
	// Sizes are the limits in force, by volume.
	Sizes map[string]int64 `json:"sizes"`
	// Orphans are the directories for which the node has no PersistentVolume. Unlisted counts those that did not fit.
	Orphans  []Orphan `json:"orphans,omitempty"`
	Unlisted int      `json:"unlisted,omitempty"`
	// Held is how many bytes each kept volume holds.
	Held map[string]int64 `json:"held,omitempty"`
	// GiveWay names the kept volumes whose space the node needs now.
	GiveWay []string `json:"giveWay,omitempty"`
	// Outdated names the kept volumes that were undeleted after the backup which the cluster has been restored from.
	Outdated []string `json:"outdated,omitempty"`
}

// An Orphan is a directory, with what is known of it. One that has no record has only a size.
type Orphan struct {
	Name string `json:"name"`
	Disk string `json:"disk,omitempty"`
	Used int64  `json:"used"`
	Record
}

// A Record lies beside a volume's directory. It holds what is needed to write the PersistentVolume again.
type Record struct {
	Namespace   string                               `json:"namespace,omitempty"`
	Claim       string                               `json:"claim,omitempty"`
	Size        int64                                `json:"size"`
	Class       string                               `json:"class,omitempty"`
	AccessModes []corev1.PersistentVolumeAccessMode  `json:"accessModes,omitempty"`
	Policy      corev1.PersistentVolumeReclaimPolicy `json:"reclaimPolicy,omitempty"`
	// ClaimUIDs are those of the claims that the directory has had. The latest is last.
	ClaimUIDs []types.UID `json:"claimUIDs,omitempty"`
	// Restored identifies the snapshot that the directory was restored from, until a PersistentVolume names it.
	Restored string `json:"restored,omitempty"`
}

// Kept says for how long a deleted claim's volume has been kept. It holds no date, since a clock can be wrong.
type Kept struct {
	// Claim is the UID of the claim that was deleted.
	Claim string `json:"claim"`
	// Hours are those that an active controller has counted on its monotonic clock.
	Hours int `json:"hours"`
	// Revision is etcd's revision at which the volume was released. It orders volumes of the same age.
	Revision int64 `json:"revision"`
}

// The formats of those documents.
var (
	ReportFormat = atomicfile.Format[Report]{Name: "keelson-volumes", Version: 1}
	RecordFormat = atomicfile.Format[Record]{Name: "keelson-volume", Version: 1}
	KeptFormat   = atomicfile.Format[Kept]{Name: "keelson-kept", Version: 1}
)

// Left returns how much longer the volume is kept.
func (k Kept) Left() time.Duration { return max(KeepFor-time.Duration(k.Hours)*time.Hour, 0) }

// ReportOf returns a node's report. If it has made none, the report is empty and offers no room.
func ReportOf(node *corev1.Node) Report {
	report, err := ReportFormat.Decode([]byte(node.Annotations[ReportAnnotation]))
	if err != nil {
		return Report{}
	}
	return report
}

// Dir returns the directory that holds a disk's volumes.
func Dir(disk string) string {
	if disk == "" {
		return layout.Volumes
	}
	return filepath.Join(layout.FurtherDisks, disk, filepath.Base(layout.Volumes))
}

// A Place is a disk of a machine.
type Place struct{ Node, Machine, Disk string }

// PlaceOf returns where a volume is. The machine is empty if the volume is not one of Keelson's.
func PlaceOf(v *corev1.PersistentVolume) Place {
	place := Place{Machine: cmp.Or(v.Labels[MachineLabel], v.Labels[KeptLabel]), Disk: v.Annotations[DiskAnnotation]}
	if v.Spec.NodeAffinity == nil || v.Spec.NodeAffinity.Required == nil {
		return place
	}
	for _, term := range v.Spec.NodeAffinity.Required.NodeSelectorTerms {
		for _, match := range term.MatchExpressions {
			if match.Key == corev1.LabelHostname && match.Operator == corev1.NodeSelectorOpIn &&
				len(match.Values) == 1 {
				place.Node = match.Values[0]
			}
		}
	}
	return place
}

// RecordOf returns what is to lie beside a volume's directory.
func RecordOf(v *corev1.PersistentVolume) Record {
	record := Record{
		Size:        v.Spec.Capacity.Storage().Value(),
		Class:       v.Spec.StorageClassName,
		AccessModes: v.Spec.AccessModes,
		Policy:      v.Spec.PersistentVolumeReclaimPolicy,
	}
	if claim := v.Spec.ClaimRef; claim != nil {
		record.Namespace, record.Claim = claim.Namespace, claim.Name
	}
	if uid := claimUID(v); uid != "" {
		record.ClaimUIDs = []types.UID{uid}
	}
	return record
}

// New returns the PersistentVolume for a directory, reserved for a claim. Its path follows from its name and its disk.
func New(name string, place Place, record Record, claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	onNode := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{place.Node}},
	}}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Labels:      map[string]string{MachineLabel: place.Machine},
			Annotations: map[string]string{volume.AnnDynamicallyProvisioned: Provisioner, DiskAnnotation: place.Disk},
		},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      storage(record.Size),
			AccessModes:                   record.AccessModes,
			StorageClassName:              record.Class,
			PersistentVolumeReclaimPolicy: record.Policy,
			ClaimRef:                      reference(claim),
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				Local: &corev1.LocalVolumeSource{Path: filepath.Join(Dir(place.Disk), name)},
			},
			NodeAffinity: &corev1.VolumeNodeAffinity{
				Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{onNode}},
			},
		},
	}
}

func storage(size int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(size, resource.BinarySI)}
}

func reference(claim *corev1.PersistentVolumeClaim) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: "v1",
		Kind:       "PersistentVolumeClaim",
		Namespace:  claim.Namespace,
		Name:       claim.Name,
		UID:        claim.UID,
	}
}

// ToBeErased reports whether a volume's node has been told to erase it. That is void if a claim has been bound to the
// volume since.
func ToBeErased(v *corev1.PersistentVolume) bool {
	return metav1.HasAnnotation(v.ObjectMeta, EraseAnnotation) && v.Status.Phase != corev1.VolumeBound
}

// RequestErasure changes v so that its node erases it. KeptLabel stays, so that the node never loses sight of it.
func RequestErasure(v *corev1.PersistentVolume) {
	metav1.SetMetaDataLabel(&v.ObjectMeta, MachineLabel, PlaceOf(v).Machine)
	metav1.SetMetaDataAnnotation(&v.ObjectMeta, EraseAnnotation, "true")
}

// IsKept reports whether a volume is one of a deleted claim that will expire, or give way before that.
func IsKept(v *corev1.PersistentVolume) bool {
	return v.Status.Phase == corev1.VolumeReleased &&
		v.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete &&
		v.Spec.ClaimRef != nil && v.Spec.ClaimRef.UID != "" &&
		v.DeletionTimestamp == nil && !ToBeErased(v)
}

// KeptOf returns a volume's count. It reports false if there is none for the claim that the volume had last.
func KeptOf(v *corev1.PersistentVolume) (Kept, bool) {
	kept, err := KeptFormat.Decode([]byte(v.Annotations[KeptAnnotation]))
	if err != nil || v.Spec.ClaimRef == nil || kept.Claim != string(v.Spec.ClaimRef.UID) {
		return Kept{}, false
	}
	return kept, true
}

// OldestFirst orders kept volumes as they give way. One that has no count yet has only just been released.
func OldestFirst(a, b *corev1.PersistentVolume) int {
	x, xCounted := KeptOf(a)
	y, yCounted := KeptOf(b)
	switch {
	case xCounted && !yCounted:
		return -1
	case yCounted && !xCounted:
		return 1
	}
	return cmp.Or(cmp.Compare(y.Hours, x.Hours), cmp.Compare(x.Revision, y.Revision), cmp.Compare(a.Name, b.Name))
}
