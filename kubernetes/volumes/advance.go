package volumes

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// A step is what the active controller does next with a volume.
type step string

const (
	wait            step = "wait"
	followDisk      step = "follow its disk to a new machine"
	recordMade      step = "record that its directory was made"
	recordTaken     step = "record that its directory was renamed"
	followRequest   step = "follow its claim's request"
	startCount      step = "start to count its hours"
	countHours      step = "count its hours"
	stopCount       step = "stop counting its hours"
	retainForGood   step = "retain it"
	eraseExpired    step = "erase it, since it has expired"
	eraseForSpace   step = "erase it, since its disk is full"
	deleteFromStore step = "delete the PersistentVolume"
)

// nextStep decides what to do with a volume. The order of its cases matters.
func nextStep(v *corev1.PersistentVolume, reports map[string]nodeReport) step {
	report := reportOn(v, reports)
	switch {
	case hasMoved(v.Name, localpv.PlaceOf(v), reports):
		return followDisk
	case localpv.ToBeErased(v):
		return nextStepOfErasure(v, report)
	case report.Sizes[v.Name] > 0 && !metav1.HasAnnotation(v.ObjectMeta, localpv.MadeAnnotation):
		return recordMade
	case report.Sizes[v.Name] > 0 && metav1.HasAnnotation(v.ObjectMeta, localpv.TakesAnnotation):
		return recordTaken
	case localpv.IsKept(v):
		return nextStepWhileKept(v, report)
	case metav1.HasLabel(v.ObjectMeta, localpv.KeptLabel), metav1.HasAnnotation(v.ObjectMeta, localpv.EraseAnnotation):
		return stopCount
	case v.Status.Phase == corev1.VolumeBound && v.Spec.ClaimRef != nil:
		return followRequest
	}
	return wait
}

func nextStepOfErasure(v *corev1.PersistentVolume, report localpv.Report) step {
	switch {
	case report.Sizes[v.Name] == localpv.Erased:
		return deleteFromStore
	case wasCounted(v) && slices.Contains(report.Outdated, v.Name):
		return retainForGood
	}
	return wait
}

func nextStepWhileKept(v *corev1.PersistentVolume, report localpv.Report) step {
	count, counted := localpv.KeptOf(v)
	switch {
	case slices.Contains(report.Outdated, v.Name):
		return retainForGood
	case !counted:
		return startCount
	case count.Left() == 0:
		return eraseExpired
	case slices.Contains(report.GiveWay, v.Name):
		return eraseForSpace
	}
	return countHours
}

// reportOn returns the report of a volume's node. It is empty if that node is now another machine.
func reportOn(v *corev1.PersistentVolume, reports map[string]nodeReport) localpv.Report {
	place := localpv.PlaceOf(v)
	if report := reports[place.Node]; report.machine == place.Machine {
		return report.Report
	}
	return localpv.Report{}
}

// advance takes the next step for a volume. It changes v, which must be a copy.
func (p *Provisioner) advance(ctx context.Context, v *corev1.PersistentVolume, reports map[string]nodeReport) error {
	switch nextStep(v, reports) {
	case followDisk:
		return p.move(ctx, v, reports[localpv.PlaceOf(v).Node].machine)
	case recordMade:
		metav1.SetMetaDataAnnotation(&v.ObjectMeta, localpv.MadeAnnotation, "true")
		return p.update(ctx, v)
	case recordTaken:
		delete(v.Annotations, localpv.TakesAnnotation)
		return p.update(ctx, v)
	case followRequest:
		return p.grow(ctx, v, reportOn(v, reports))
	case startCount:
		return p.beginKeeping(ctx, v)
	case countHours:
		return p.addHours(ctx, v)
	case stopCount:
		return p.stopKeeping(ctx, v)
	case retainForGood:
		return p.retain(ctx, v)
	case eraseExpired:
		return p.erase(ctx, v, corev1.EventTypeNormal, reasonExpired, "it has been kept for 7 days")
	case eraseForSpace:
		return p.erase(ctx, v, corev1.EventTypeWarning, reasonGaveWay, "its disk is nearly full")
	case deleteFromStore:
		unchanged := metav1.NewRVDeletionPrecondition(v.ResourceVersion)
		return p.client.CoreV1().PersistentVolumes().Delete(ctx, v.Name, *unchanged)
	default:
		return nil
	}
}

func (p *Provisioner) update(ctx context.Context, v *corev1.PersistentVolume) error {
	_, err := p.client.CoreV1().PersistentVolumes().Update(ctx, v, metav1.UpdateOptions{})
	return err
}

// hasMoved reports whether a volume's node is now another machine, which has the directory on the same disk.
// No two members have one name, so the old machine has left. A node can thus gain only volumes that name it already,
// and their paths never change.
func hasMoved(name string, place localpv.Place, reports map[string]nodeReport) bool {
	current := reports[place.Node]
	isIt := func(o localpv.Orphan) bool { return o.Name == name && o.Disk == place.Disk }
	if current.machine == "" || current.machine == place.Machine || !slices.ContainsFunc(current.Orphans, isIt) {
		return false
	}
	for node, other := range reports {
		if node != place.Node && (other.machine == place.Machine || other.machine == current.machine) {
			return false
		}
	}
	return true
}

func (p *Provisioner) move(ctx context.Context, v *corev1.PersistentVolume, machine string) error {
	for _, label := range []string{localpv.MachineLabel, localpv.KeptLabel} {
		if metav1.HasLabel(v.ObjectMeta, label) {
			v.Labels[label] = machine
		}
	}
	if err := p.update(ctx, v); err != nil {
		return err
	}
	p.events.Eventf(v, corev1.EventTypeNormal, reasonMoved, "The node %s is a new machine, and has this volume's disk.",
		localpv.PlaceOf(v).Node)
	return nil
}

// grow follows a claim's request. The claim shows the new size once the node has set it.
func (p *Provisioner) grow(ctx context.Context, v *corev1.PersistentVolume, report localpv.Report) error {
	ref := v.Spec.ClaimRef
	claim, _ := p.claims.PersistentVolumeClaims(ref.Namespace).Get(ref.Name) // it may just have been deleted
	if claim == nil || claim.UID != ref.UID || claim.Status.Phase != corev1.ClaimBound {
		return nil
	}
	has, wanted := sizeOf(v.Spec.Capacity), sizeOf(claim.Spec.Resources.Requests)
	if report.Sizes[v.Name] == has && sizeOf(claim.Status.Capacity) < has {
		claim = claim.DeepCopy()
		claim.Status.Capacity = v.Spec.Capacity
		claims := p.client.CoreV1().PersistentVolumeClaims(claim.Namespace)
		_, err := claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
		return err
	}
	if wanted <= has {
		return nil
	}
	toErase, err := p.findRoom(ctx, localpv.PlaceOf(v), report, v.Name, claim)
	if errors.As(err, &noRoomError{}) {
		p.events.Event(claim, corev1.EventTypeWarning, "VolumeResizeFailed", err.Error())
		return nil
	}
	if err != nil {
		return err
	}
	v.Spec.Capacity[corev1.ResourceStorage] = *claim.Spec.Resources.Requests.Storage()
	if err := p.update(ctx, v); err != nil {
		return err
	}
	return p.makeWay(ctx, toErase, claim)
}
