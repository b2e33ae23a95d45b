package volumes

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// tend takes the next step for a volume, which is a copy.
func (p *Provisioner) tend(ctx context.Context, v *corev1.PersistentVolume, hosts map[string]host) error {
	place := localpv.PlaceOf(v)
	if hasMoved(v.Name, place, hosts) {
		return p.move(ctx, v, hosts[place.Node].machine)
	}
	var report localpv.Report
	if h := hosts[place.Node]; h.machine == place.Machine {
		report = h.Report
	}
	switch {
	case localpv.ToBeErased(v) && report.Sizes[v.Name] == localpv.Erased:
		unchanged := metav1.NewRVDeletionPrecondition(v.ResourceVersion)
		return p.client.CoreV1().PersistentVolumes().Delete(ctx, v.Name, *unchanged)
	case localpv.ToBeErased(v) && wasCounted(v) && slices.Contains(report.Outdated, v.Name):
		return p.retain(ctx, v)
	case localpv.ToBeErased(v):
		return nil
	case report.Sizes[v.Name] > 0 && !metav1.HasAnnotation(v.ObjectMeta, localpv.MadeAnnotation):
		metav1.SetMetaDataAnnotation(&v.ObjectMeta, localpv.MadeAnnotation, "true")
		return p.update(ctx, v)
	case localpv.IsKept(v):
		return p.keep(ctx, v, report)
	case metav1.HasLabel(v.ObjectMeta, localpv.KeptLabel), metav1.HasAnnotation(v.ObjectMeta, localpv.EraseAnnotation):
		return p.stopKeeping(ctx, v)
	case v.Status.Phase == corev1.VolumeBound && v.Spec.ClaimRef != nil:
		return p.grow(ctx, v, report)
	}
	return nil
}

func (p *Provisioner) update(ctx context.Context, v *corev1.PersistentVolume) error {
	_, err := p.client.CoreV1().PersistentVolumes().Update(ctx, v, metav1.UpdateOptions{})
	return err
}

// hasMoved reports whether a volume's node is now another machine, which has the folder on the same disk.
// No two members have one name, so the old machine has left. A node can thus gain only volumes that name it already,
// and their paths never change.
func hasMoved(name string, place localpv.Place, hosts map[string]host) bool {
	h := hosts[place.Node]
	isIt := func(o localpv.Orphan) bool { return o.Name == name && o.Disk == place.Disk }
	if h.machine == "" || h.machine == place.Machine || !slices.ContainsFunc(h.Orphans, isIt) {
		return false
	}
	for node, other := range hosts {
		if node != place.Node && (other.machine == place.Machine || other.machine == h.machine) {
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
		_, err := p.client.CoreV1().
			PersistentVolumeClaims(claim.Namespace).
			UpdateStatus(ctx, claim, metav1.UpdateOptions{})
		return err
	}
	if wanted <= has {
		return nil
	}
	inTheWay, err := p.findRoom(ctx, localpv.PlaceOf(v), report, v.Name, claim)
	if errors.As(err, &lack{}) {
		p.events.Event(claim, corev1.EventTypeWarning, "VolumeResizeFailed", err.Error())
		return nil
	} else if err != nil {
		return err
	}
	v.Spec.Capacity[corev1.ResourceStorage] = *claim.Spec.Resources.Requests.Storage()
	if err := p.update(ctx, v); err != nil {
		return err
	}
	return p.makeWay(ctx, inTheWay, claim)
}
