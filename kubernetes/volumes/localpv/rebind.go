package localpv

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	clientretry "k8s.io/client-go/util/retry"
)

// reboundAnnotation holds the time at which a claim last got its PersistentVolume back.
const reboundAnnotation = "keelson.io/rebound"

// Rebind makes a claim's PersistentVolume name a directory that is whole, and waits until the two are bound. The
// record describes the PersistentVolume if there is none. No directory is erased: one that was named before becomes an
// orphan. If Rebind is interrupted, the claim may be Lost, so that its pods wait, until it is called again.
func Rebind(
	ctx context.Context, core typedcorev1.CoreV1Interface, claim *corev1.PersistentVolumeClaim, name string,
	place Place, record Record,
) error {
	// The active controller and upstream's binder write the same object.
	err := clientretry.RetryOnConflict(clientretry.DefaultBackoff, func() error {
		fresh := New(name, place, record, claim)
		fresh.Annotations[MadeAnnotation] = "true"
		return rewrite(ctx, core, fresh)
	})
	if err != nil {
		return fmt.Errorf("write the PersistentVolume %s: %w", name, err)
	}
	if err := awaitRebound(ctx, core, claim, name); err != nil {
		return fmt.Errorf("wait for the claim to be bound to %s: %w", name, err)
	}
	return nil
}

// rewrite puts a PersistentVolume in the place of the one of its name. Neither a path nor a node can be edited.
func rewrite(ctx context.Context, core typedcorev1.CoreV1Interface, fresh *corev1.PersistentVolume) error {
	volumes := core.PersistentVolumes()
	old, err := volumes.Get(ctx, fresh.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = volumes.Create(ctx, fresh, metav1.CreateOptions{})
		return err
	}
	if err != nil {
		return err
	}
	was, place := PlaceOf(old), PlaceOf(fresh)
	if claimUID(old) != claimUID(fresh) || was.Machine == "" || ToBeErased(old) {
		return errChanged(old.Name)
	}
	if was.Node == place.Node && was.Disk == place.Disk && old.DeletionTimestamp == nil {
		if was.Machine == place.Machine {
			return nil
		}
		metav1.SetMetaDataLabel(&old.ObjectMeta, MachineLabel, place.Machine)
		metav1.SetMetaDataAnnotation(&old.ObjectMeta, MadeAnnotation, "true")
		_, err = volumes.Update(ctx, old, metav1.UpdateOptions{})
		return err
	}
	if err := removeAlthoughBound(ctx, core, old); err != nil {
		return err
	}
	_, err = volumes.Create(ctx, successor(old, fresh), metav1.CreateOptions{})
	return err
}

// successor returns a PersistentVolume that is as the old one was, in the place of the fresh one.
func successor(old, fresh *corev1.PersistentVolume) *corev1.PersistentVolume {
	next := old.DeepCopy()
	next.ObjectMeta = metav1.ObjectMeta{
		Name:        next.Name,
		Labels:      next.Labels,
		Annotations: next.Annotations,
		Finalizers:  next.Finalizers,
	}
	for key, value := range fresh.Annotations {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, key, value)
	}
	maps.Copy(next.Labels, fresh.Labels)
	delete(next.Labels, KeptLabel)
	delete(next.Annotations, TakesAnnotation)
	next.Spec.PersistentVolumeSource = fresh.Spec.PersistentVolumeSource
	next.Spec.NodeAffinity = fresh.Spec.NodeAffinity
	next.Status = corev1.PersistentVolumeStatus{}
	return next
}

// removeAlthoughBound lifts the finalizers last, since upstream puts its own back on a volume that is not yet deleted.
func removeAlthoughBound(ctx context.Context, core typedcorev1.CoreV1Interface, v *corev1.PersistentVolume) error {
	volumes := core.PersistentVolumes()
	if err := volumes.Delete(ctx, v.Name, *metav1.NewRVDeletionPrecondition(v.ResourceVersion)); err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"finalizers":null}}`, v.UID)
	_, err := volumes.Patch(ctx, v.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	return AwaitGone(ctx, core, v.Name)
}

func awaitRebound(
	ctx context.Context, core typedcorev1.CoreV1Interface, claim *corev1.PersistentVolumeClaim, name string,
) error {
	claims, touched := core.PersistentVolumeClaims(claim.Namespace), false
	return poll(ctx, func() (bool, error) {
		v, err := core.PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		current, err := claims.Get(ctx, claim.Name, metav1.GetOptions{})
		switch {
		case err != nil:
			return false, err
		case current.UID != claim.UID || (current.Spec.VolumeName != "" && current.Spec.VolumeName != name):
			return false, errors.New("it has got another volume meanwhile; run this again to restore that one")
		case v.Status.Phase == corev1.VolumeBound && current.Status.Phase == corev1.ClaimBound:
			return true, nil
		case v.Status.Phase != corev1.VolumeBound || touched:
			return false, nil
		}
		// The binder looks at a Lost claim when that changes, and else only every 15 seconds.
		now := time.Now().UTC().Format(time.RFC3339Nano)
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, reboundAnnotation, now)
		_, err = claims.Patch(ctx, claim.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		touched = err == nil
		return false, err
	})
}
