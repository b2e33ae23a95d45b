package volumes

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// The reasons of events about a PersistentVolume.
const (
	reasonKept     = "VolumeKept"
	reasonExpired  = "VolumeExpired"
	reasonGaveWay  = "VolumeGaveWay"
	reasonRetained = "VolumeRetained"
	reasonMoved    = "VolumeTakenOver"
)

// An observation says when this process first saw a volume with its present count. Only the monotonic reading of that
// time is used. So no hour is counted that has not passed, whatever the clock does and whichever controller is active.
type observation struct {
	count localpv.Kept
	at    time.Time
}

// forgetAllBut drops the observations of volumes that are kept no more.
func (p *Provisioner) forgetAllBut(volumes []*corev1.PersistentVolume) {
	kept := map[string]bool{}
	for _, v := range volumes {
		kept[v.Name] = localpv.IsKept(v)
	}
	maps.DeleteFunc(p.seen, func(name string, _ observation) bool { return !kept[name] })
}

// addHours adds the whole hours that have passed since this process first saw the volume's present count.
func (p *Provisioner) addHours(ctx context.Context, v *corev1.PersistentVolume) error {
	count, _ := localpv.KeptOf(v)
	if p.seen[v.Name].count != count {
		p.seen[v.Name] = observation{count, time.Now()}
	}
	hours := int(time.Since(p.seen[v.Name].at) / time.Hour)
	if hours == 0 {
		return nil
	}
	count.Hours += hours
	return p.writeCount(ctx, v, count)
}

func (p *Provisioner) beginKeeping(ctx context.Context, v *corev1.PersistentVolume) error {
	_, err := localpv.KeptFormat.Decode([]byte(v.Annotations[localpv.KeptAnnotation]))
	if errors.Is(err, atomicfile.ErrNewer) {
		return nil // A later release is counting it.
	}
	claim := v.Spec.ClaimRef
	if exists, err := p.claimExists(ctx, claim); err != nil || exists {
		return err
	}
	revision, _ := strconv.ParseInt(v.ResourceVersion, 10, 64) // it only breaks ties
	if err := p.writeCount(ctx, v, localpv.Kept{Claim: string(claim.UID), Revision: revision}); err != nil {
		return err
	}
	p.events.Eventf(v, corev1.EventTypeNormal, reasonKept,
		`The data of the deleted claim %s/%s is kept for 7 days, unless its space is needed. `+
			`"keelson volumes undelete %s" brings it back.`, claim.Namespace, claim.Name, v.Name)
	return nil
}

func (p *Provisioner) writeCount(ctx context.Context, v *corev1.PersistentVolume, count localpv.Kept) error {
	text, err := localpv.KeptFormat.Encode(count)
	if err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&v.ObjectMeta, localpv.KeptAnnotation, string(text))
	metav1.SetMetaDataLabel(&v.ObjectMeta, localpv.KeptLabel, localpv.PlaceOf(v).Machine)
	delete(v.Labels, localpv.MachineLabel)
	return p.update(ctx, v)
}

// retain keeps a volume until it is purged. It is for one that was undeleted after a backup, and that restoring the
// backup has made a deleted claim's again.
func (p *Provisioner) retain(ctx context.Context, v *corev1.PersistentVolume) error {
	v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	if err := p.stopKeeping(ctx, v); err != nil {
		return err
	}
	p.events.Event(v, corev1.EventTypeWarning, reasonRetained,
		"The volume was undeleted after the backup that has been restored, so it is kept until it is purged.")
	return nil
}

// stopKeeping is for a volume that has a claim again, or whose reclaim policy has become Retain.
func (p *Provisioner) stopKeeping(ctx context.Context, v *corev1.PersistentVolume) error {
	metav1.SetMetaDataLabel(&v.ObjectMeta, localpv.MachineLabel, localpv.PlaceOf(v).Machine)
	delete(v.Labels, localpv.KeptLabel)
	delete(v.Annotations, localpv.KeptAnnotation)
	delete(v.Annotations, localpv.EraseAnnotation)
	return p.update(ctx, v)
}

// erase has the node erase a kept volume, and says why in an event.
func (p *Provisioner) erase(ctx context.Context, v *corev1.PersistentVolume, severity, reason, why string) error {
	claim := v.Spec.ClaimRef
	if exists, err := p.claimExists(ctx, claim); err != nil || exists {
		return err
	}
	localpv.RequestErasure(v)
	if err := p.update(ctx, v); err != nil {
		return err
	}
	p.events.Eventf(v, severity, reason, "The data of the deleted claim %s/%s is erased, since %s.",
		claim.Namespace, claim.Name, why)
	return nil
}

// claimExists asks the apiserver. A volume that has just been undeleted still shows as released for a moment.
func (p *Provisioner) claimExists(ctx context.Context, claim *corev1.ObjectReference) (bool, error) {
	named := metav1.ListOptions{FieldSelector: "metadata.name=" + claim.Name}
	list, err := p.client.CoreV1().PersistentVolumeClaims(claim.Namespace).List(ctx, named)
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(list.Items, func(c corev1.PersistentVolumeClaim) bool { return c.UID == claim.UID }), nil
}
