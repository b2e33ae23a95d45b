package localpv

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// CheckPurge says why a volume cannot be purged.
func (v Volume) CheckPurge() error {
	err := v.checkUnclaimed()
	if err != nil && v.State == Bound && !v.Foreign {
		return fmt.Errorf("%w; delete that first", err)
	}
	return err
}

// Purge has a volume's node erase it: see [AwaitGone]. Of a stranded volume, it deletes only the PersistentVolume.
func Purge(ctx context.Context, core typedcorev1.CoreV1Interface, v Volume) error {
	if err := v.CheckPurge(); err != nil {
		return err
	}
	if v.State == Orphaned {
		// A node erases only what a PersistentVolume says. This one is reserved for a claim that can never exist.
		nobody := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(v.Namespace, metav1.NamespaceSystem),
			Name:      cmp.Or(v.Claim, v.Name),
			UID:       uuid.NewUUID(),
		}}
		doomed := v.newObject(nobody)
		RequestErasure(doomed)
		return create(ctx, core, doomed)
	}
	// If its claim was deleted a moment ago, it has yet to be released.
	err := await(ctx, core, v.Name, func(current *corev1.PersistentVolume) bool {
		return current.Status.Phase != corev1.VolumeBound || claimUID(current) != claimUID(v.Object)
	})
	if err != nil {
		return fmt.Errorf("wait for the volume %s to be released: %w", v.Name, err)
	}
	if v.Stranded {
		return forget(ctx, core, v)
	}
	return change(ctx, core, v, func(current *corev1.PersistentVolume) error {
		RequestErasure(current)
		return nil
	})
}

// forget deletes a PersistentVolume, which erases nothing.
func forget(ctx context.Context, core typedcorev1.CoreV1Interface, v Volume) error {
	err := core.PersistentVolumes().Delete(ctx, v.Name, *metav1.NewPreconditionDeleteOptions(string(v.Object.UID)))
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete the PersistentVolume %s: %w", v.Name, err)
	}
	return AwaitGone(ctx, core, v.Name)
}

// AwaitGone waits until there is no PersistentVolume of that name. One that is purged goes after its directory.
func AwaitGone(ctx context.Context, core typedcorev1.CoreV1Interface, name string) error {
	return await(ctx, core, name, func(*corev1.PersistentVolume) bool { return false })
}

// await waits until a PersistentVolume is as wanted, or gone.
func await(
	ctx context.Context, core typedcorev1.CoreV1Interface, name string, wanted func(*corev1.PersistentVolume) bool,
) error {
	return poll(ctx, func() (bool, error) {
		current, err := core.PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return true, nil
		}
		return err == nil && wanted(current), err
	})
}
