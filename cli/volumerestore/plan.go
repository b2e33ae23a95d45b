package volumerestore

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/storage/backupset"
)

// A job is the plan for one volume, and then its outcome.
type job struct {
	saved backupset.Volume
	claim types.NamespacedName
	// object is nil if the claim is to be made.
	object *corev1.PersistentVolumeClaim
	// name and record are those of the claim's PersistentVolume, whether it exists or is to be made.
	name   string
	record localpv.Record
	// home is where its PersistentVolume says that it is, or with none where it was backed up.
	home localpv.Place
	// hasHadData says that there is such a PersistentVolume.
	hasHadData bool

	to localpv.Place
	// copied says that an interrupted run has built the directory there, and replaces that another has its name.
	copied, replaces bool

	result Result
	note   string
	// replaced is the name that the replaced directory has got.
	replaced string
	// done says that all but the restart of its pods is done.
	done bool
}

func newJob(s *survey, saved backupset.Volume, claim types.NamespacedName, name string) *job {
	j := &job{
		saved:  saved,
		claim:  claim,
		object: s.claims[claim],
		name:   name,
		record: recordFor(saved, claim, s.claims[claim]),
		home:   localpv.Place{Node: saved.Node, Machine: saved.Machine, Disk: saved.Disk},
		result: Restored,
	}
	if v := s.volumes[name]; v != nil {
		j.record, j.home, j.hasHadData = localpv.RecordOf(v), localpv.PlaceOf(v), true
	}
	return j
}

// recordFor describes a new PersistentVolume. It must suit the claim, if there is one.
func recordFor(saved backupset.Volume, name types.NamespacedName, claim *corev1.PersistentVolumeClaim) localpv.Record {
	record := localpv.Record{
		Namespace: name.Namespace,
		Claim:     name.Name,
		Size:      saved.Size,
		Class:     saved.Class,
		Policy:    cmp.Or(corev1.PersistentVolumeReclaimPolicy(saved.Policy), corev1.PersistentVolumeReclaimDelete),
	}
	for _, mode := range saved.AccessModes {
		record.AccessModes = append(record.AccessModes, corev1.PersistentVolumeAccessMode(mode))
	}
	if claim != nil {
		record.Size = max(record.Size, claim.Spec.Resources.Requests.Storage().Value())
		record.AccessModes = claim.Spec.AccessModes
		record.Class = *cmp.Or(claim.Spec.StorageClassName, new(string))
	}
	return record
}

// snapshotID tells a volume's snapshots apart.
func snapshotID(saved backupset.Volume) string {
	sum := sha256.Sum256(saved.Root)
	return fmt.Sprintf("%x", sum[:16])
}

func (j *job) end(result Result, format string, args ...any) {
	j.result, j.note = result, fmt.Sprintf(format, args...)
}

func (j *job) hasData() bool { return j.result == Restored || j.result == Survived }

// moves reports whether the volume's PersistentVolume gets another node or another path.
func (j *job) moves() bool {
	return j.hasHadData && (j.to.Node != j.home.Node || j.to.Disk != j.home.Disk)
}

// leavesInDoubt reports whether the volume moves although it may have survived.
func (j *job) leavesInDoubt(s *survey) bool { return j.moves() && s.mayReturn(j.home) }

// isCopy reports whether a directory is this snapshot, and has never been given to a claim.
func (j *job) isCopy(record localpv.Record) bool { return record.Restored == snapshotID(j.saved) }

// settle records where the volume goes, and what it finds there.
func (j *job) settle(s *survey, to localpv.Place) {
	record, exists := s.directory(to, j.name)
	j.to = to
	j.copied = exists && j.isCopy(record) && !j.isNamedAt(to)
	j.replaces = exists && !j.copied
}

// isNamedAt reports whether pods on that node can mount the directory there already.
func (j *job) isNamedAt(place localpv.Place) bool {
	return j.hasHadData && place.Node == j.home.Node && place.Disk == j.home.Disk
}

// describe says what is about to happen.
func (j *job) describe(s *survey) string {
	text := fmt.Sprintf("%s: %s in %d files, to %s", j.claim, ui.Size(j.saved.Bytes), j.saved.Files, j.to.Where())
	home := s.hosts[j.home.Node]
	switch {
	case j.to.Node == j.home.Node && j.to.Disk == j.home.Disk:
	case j.to.Node == j.home.Node:
		text += ", where the disk " + j.home.Disk + " is not mounted"
	case home == nil || home.machine != j.home.Machine:
		text += ", since " + j.home.Node + " has left the cluster"
	case !home.answers():
		text += ", since " + j.home.Node + " does not answer"
	default:
		text += ", from " + j.home.Where()
	}
	return text
}

// checkClaim says why a claim cannot get the volume.
func (j *job) checkClaim(s *survey) error {
	v := s.volumes[j.name]
	switch {
	case j.object == nil:
		return nil
	case j.object.DeletionTimestamp != nil:
		return fmt.Errorf("the claim %s is being deleted", j.claim)
	case v == nil:
		return nil
	case j.home.Machine == "":
		return fmt.Errorf("the claim %s is bound to %s, which is not a local volume", j.claim, j.name)
	case v.Spec.ClaimRef == nil || v.Spec.ClaimRef.UID != j.object.UID:
		return fmt.Errorf("the volume %s is not bound to the claim %s", j.name, j.claim)
	}
	return nil
}

// checkSize refuses data that a claim's limit cannot hold. What a volume of the same size has held fits.
func (j *job) checkSize() error {
	if j.saved.Size > j.record.Size && j.saved.Bytes > j.record.Size {
		return fmt.Errorf("the backup holds %s, and the claim %s has a size of %s; grow it first",
			ui.Size(j.saved.Bytes), j.claim, ui.Size(j.record.Size))
	}
	return nil
}

// planAll returns a job for each of the backup's volumes.
func planAll(s *survey, b Backup, o AllOptions) []*job {
	var jobs []*job
	for _, saved := range b.Volumes {
		j := newJob(s, saved, types.NamespacedName{Namespace: saved.Namespace, Name: saved.Claim}, saved.Name)
		j.examine(s, b, o)
		jobs = append(jobs, j)
	}
	slices.SortFunc(jobs, func(a, b *job) int { return cmp.Compare(a.claim.String(), b.claim.String()) })
	for _, group := range groupsToPlace(s, jobs) {
		to, err := s.choose(group, o.Place[group[0].saved.Node], b.Volumes)
		for _, j := range group {
			if err != nil {
				j.end(Failed, "%v", err)
				continue
			}
			j.settle(s, to.take(j))
		}
	}
	return jobs
}

// examine ends the job of a volume that is not to be copied.
func (j *job) examine(s *survey, b Backup, o AllOptions) {
	const alone = `"keelson volumes restore" with its name`
	switch {
	case j.object == nil:
		j.end(Skipped, "the cluster has no such claim; %s makes it", alone)
		return
	case cmp.Or(j.object.Spec.VolumeName, j.name) != j.name:
		j.end(Skipped, "the claim has another volume now; %s replaces that", alone)
		return
	}
	if err := j.checkClaim(s); err != nil {
		j.end(Skipped, "%v", err)
		return
	}
	why, lacks := b.Lacks[j.name]
	home := s.hosts[j.home.Node]
	_, survived := s.directory(j.home, j.name)
	other, copyElsewhere := j.usedCopy(s)
	switch {
	case survived && (lacks || !o.Overwrite):
		j.result, j.to = Survived, localpv.Place{Node: home.name, Machine: home.machine, Disk: j.home.Disk}
		if o.Overwrite {
			j.note = "the backup lacks it: " + why
		}
	case lacks && j.saved.Captured():
		j.end(Failed, "%s", why)
	case lacks:
		j.end(Skipped, "the backup lacks it: %s", why)
	case slices.Contains(s.outside, j.home.Node) && o.Place[j.saved.Node] == "":
		j.end(Failed, `%s runs but is not connected, and may have newer data; "keelson nodes readmit %[1]s" takes it `+
			"back with its volumes, and --place %s=NODE restores the backup's elsewhere", j.home.Node, j.saved.Node)
	case home != nil && home.err != nil:
		j.end(Failed, "it cannot be known whether it has survived: %v", home.err)
	case copyElsewhere && !o.Overwrite:
		j.end(Failed, "%s has a copy, which may be newer than the backup; to use that, delete the claim and "+
			"undelete the volume; to use the backup's, run %s", other.Where(), alone)
	default:
		if err := j.checkSize(); err != nil {
			j.end(Failed, "%v", err)
		}
	}
}

// usedCopy finds a directory of the volume's name that pods have had. It came with a disk, or was left by a move, so
// only the user can tell whether it is better than the backup.
func (j *job) usedCopy(s *survey) (localpv.Place, bool) {
	for _, h := range s.sortedHosts() {
		for name, d := range h.disks {
			if record, has := d.directories[j.name]; has && record.Restored == "" {
				return localpv.Place{Node: h.name, Disk: name}, true
			}
		}
	}
	return localpv.Place{}, false
}

// planOne returns the job that gives a volume to a claim, in place of the one that it has.
func planOne(s *survey, b Backup, saved backupset.Volume, o OneOptions) (*job, error) {
	name := freshName(s, saved, o.As)
	if claim := s.claims[o.As]; claim != nil {
		// An interrupted run may have made the claim, which then waits for the fresh name.
		if o.As != o.Claim && claim.Spec.VolumeName != name {
			return nil, fmt.Errorf("the claim %s exists, and --as makes a new one", o.As)
		}
		name = cmp.Or(claim.Spec.VolumeName, name)
	}
	j := newJob(s, saved, o.As, name)
	if err := j.checkClaim(s); err != nil {
		return nil, fmt.Errorf("%w; name another claim with --as NAMESPACE/NAME", err)
	}
	if j.object != nil && belongsToPod(j.object) {
		return nil, fmt.Errorf("the claim %s is deleted when its pod restarts; name another with --as NAMESPACE/NAME",
			j.claim)
	}
	if err := j.checkSize(); err != nil {
		return nil, err
	}
	if home := s.hosts[j.home.Node]; o.Node == "" && home != nil && home.err != nil {
		return nil, fmt.Errorf("%w; if it is dead, name another node with --node", home.err)
	}
	to, err := s.choose([]*job{j}, o.Node, b.Volumes)
	if err != nil {
		return nil, err
	}
	j.settle(s, to.take(j))
	return j, nil
}

// belongsToPod reports whether a claim is that of a generic ephemeral volume.
func belongsToPod(claim *corev1.PersistentVolumeClaim) bool {
	owner := metav1.GetControllerOf(claim)
	return owner != nil && owner.APIVersion == "v1" && owner.Kind == "Pod"
}

// freshName returns a name that no volume has. It is the same until a PersistentVolume has it, so that a run finds
// what an interrupted one has left.
func freshName(s *survey, saved backupset.Volume, claim types.NamespacedName) string {
	for attempt := 0; ; attempt++ {
		j := job{name: localpv.NameFrom(fmt.Sprint(snapshotID(saved), claim, attempt))}
		if _, used := j.usedCopy(s); !used && s.volumes[j.name] == nil {
			return j.name
		}
	}
}
