package localpv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	clientretry "k8s.io/client-go/util/retry"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
)

const (
	pollEvery = 250 * time.Millisecond
	// undoTimeout bounds taking back a claim whose volume could not be given to it.
	undoTimeout = 30 * time.Second
	// defaultSize is for a directory that has neither a record nor a limit.
	defaultSize = 1 << 30
)

// ParseClaim reads NAMESPACE/NAME.
func ParseClaim(text string) (types.NamespacedName, error) {
	namespace, name, _ := strings.Cut(text, "/")
	if len(validation.IsDNS1123Label(namespace)) > 0 || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return types.NamespacedName{}, fmt.Errorf("%q is not the NAMESPACE/NAME of a claim", text)
	}
	return types.NamespacedName{Namespace: namespace, Name: name}, nil
}

// Undelete makes a claim and gives it the volume. If it fails, it leaves no new claim. If it was interrupted, it can
// be called again. The claim is bound a moment later: see [AwaitBound].
func Undelete(ctx context.Context, core typedcorev1.CoreV1Interface, v Volume, to types.NamespacedName) error {
	if err := v.checkUnclaimed(); err != nil {
		return err
	}
	if v.Object != nil && ToBeErased(v.Object) {
		return errBeingErased(v.Name)
	}
	if err := CheckNamespace(ctx, core, to.Namespace); err != nil {
		return err
	}
	claims := core.PersistentVolumeClaims(to.Namespace)
	claim, err := claims.Get(ctx, to.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return fmt.Errorf("look for the claim %s: %w", to, err)
	case claim.Spec.VolumeName == v.Name && claim.DeletionTimestamp == nil:
		return give(ctx, core, v, claim)
	default:
		return errTaken(claim)
	}
	// The claim comes first, so that a StatefulSet cannot take its name in between.
	claim, err = claims.Create(ctx, NewClaim(to, v.Name, v.filled()), metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("make the claim %s: %w", to, err)
	}
	if err := give(ctx, core, v, claim); err != nil {
		undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		undone := claims.Delete(undoing, claim.Name, *metav1.NewPreconditionDeleteOptions(string(claim.UID)))
		return errors.Join(err, undone)
	}
	return nil
}

// checkUnclaimed refuses what neither undelete nor purge may touch. It also checks an orphan's names, because they come
// from a node and become a path.
func (v Volume) checkUnclaimed() error {
	switch {
	case v.Foreign:
		return fmt.Errorf("the directory %s is named by the PersistentVolume %s, which Keelson did not make",
			v.Name, v.Object.Name)
	case v.State == Bound:
		return fmt.Errorf("the volume %s is bound to the claim %s", v.Name, v.ClaimName())
	case len(validation.IsDNS1123Subdomain(v.Name)) > 0, v.Disk != "" && config.CheckName(v.Disk) != nil:
		return fmt.Errorf(`the directory %q on %s does not have a volume's name; reach it with "keelson debug"`,
			v.Name, v.Where())
	}
	return nil
}

func errBeingErased(name string) error {
	return fmt.Errorf("the volume %s is being erased, and cannot be brought back", name)
}

// CheckNamespace says why no claim can be made in a namespace.
func CheckNamespace(ctx context.Context, core typedcorev1.CoreV1Interface, name string) error {
	const otherwise = "run this again, or name another claim with --as NAMESPACE/NAME"
	namespace, err := core.Namespaces().Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Errorf(`the namespace %s is gone; make it with "keelson kubectl create namespace %[1]s" and %s`,
			name, otherwise)
	case err != nil:
		return fmt.Errorf("look for the namespace %s: %w", name, err)
	case namespace.DeletionTimestamp != nil:
		return fmt.Errorf("the namespace %s is being deleted; once it is gone, make it anew and %s", name, otherwise)
	}
	return nil
}

func errTaken(claim *corev1.PersistentVolumeClaim) error {
	name := claim.Namespace + "/" + claim.Name
	const beside = "To have both, name another claim with --as NAMESPACE/NAME."
	if claim.DeletionTimestamp != nil {
		return fmt.Errorf("the name %s is taken by a claim that is being deleted, and waits for its pods to end.\n"+
			"Stop them and run this again.\n%s", name, beside)
	}
	deleteIt := fmt.Sprintf(`"keelson kubectl -n %s delete pvc %s"`, claim.Namespace, claim.Name)
	if addon := claim.Labels[layout.AddonLabel]; addon != "" {
		return fmt.Errorf("the name %s is taken by a claim of the add-on %s, "+
			"which makes it again whenever it is deleted.\n"+
			"To put the volume in its place, drop the claim from the add-on, stop its pods, "+
			"run %s, run this again, and add the claim back.\n%s", name, addon, deleteIt, beside)
	}
	return fmt.Errorf("the name %s is taken by another claim.\n"+
		"To put the volume in its place, stop its pods (scale a StatefulSet to 0), "+
		"run %s, and run this again.\n%s", name, deleteIt, beside)
}

// filled returns the volume's record, with defaults for what an orphan's lacks.
func (v Volume) filled() Record {
	record := v.Record
	if record.Size <= 0 {
		record.Size = max(defaultSize, v.Used)
	}
	if len(record.AccessModes) == 0 {
		record.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
		record.Class = ClassName(v.Disk)
	}
	record.Policy = cmp.Or(record.Policy, corev1.PersistentVolumeReclaimDelete)
	return record
}

// ClassName returns the class that Keelson makes for a disk.
func ClassName(disk string) string { return strings.TrimSuffix("local-"+disk, "-") }

// NewClaim returns a claim that only the named volume can satisfy.
func NewClaim(name types.NamespacedName, volume string, record Record) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name},
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName:       volume,
			StorageClassName: &record.Class,
			AccessModes:      record.AccessModes,
			Resources:        corev1.VolumeResourceRequirements{Requests: storage(record.Size)},
		},
	}
}

// give reserves the volume for a claim. The active controller puts its labels right once it is bound.
func give(ctx context.Context, core typedcorev1.CoreV1Interface, v Volume, claim *corev1.PersistentVolumeClaim) error {
	if v.State == Orphaned {
		return create(ctx, core, v.newObject(claim))
	}
	return change(ctx, core, v, func(current *corev1.PersistentVolume) error {
		if ToBeErased(current) {
			return errBeingErased(v.Name)
		}
		current.Spec.ClaimRef = reference(claim)
		return nil
	})
}

// change edits a volume's PersistentVolume, unless that has had another claim since the volume was listed.
func change(
	ctx context.Context, core typedcorev1.CoreV1Interface, v Volume, edit func(*corev1.PersistentVolume) error,
) error {
	return clientretry.RetryOnConflict(clientretry.DefaultBackoff, func() error {
		current, err := core.PersistentVolumes().Get(ctx, v.Name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("read the volume %s: %w", v.Name, err)
		}
		if current.UID != v.Object.UID || claimUID(current) != claimUID(v.Object) || current.DeletionTimestamp != nil {
			return errChanged(v.Name)
		}
		if err := edit(current); err != nil {
			return err
		}
		_, err = core.PersistentVolumes().Update(ctx, current, metav1.UpdateOptions{})
		return err
	})
}

func errChanged(name string) error {
	return fmt.Errorf(`the volume %s has changed meanwhile, and was left as it is; see "keelson volumes list"`, name)
}

func claimUID(v *corev1.PersistentVolume) types.UID {
	if v.Spec.ClaimRef == nil {
		return ""
	}
	return v.Spec.ClaimRef.UID
}

// create writes the PersistentVolume of an orphan. If its disk has moved to a node of another name, the old one is
// still there, and cannot be edited to name the new node. It is replaced once its claim is gone.
func create(ctx context.Context, core typedcorev1.CoreV1Interface, fresh *corev1.PersistentVolume) error {
	inventory, err := List(ctx, core)
	if err != nil {
		return err
	}
	for _, old := range inventory.Volumes {
		switch {
		case old.Name != fresh.Name || old.Object == nil:
		case !old.Stranded:
			return fmt.Errorf("a volume on %s has the name %s already", old.Where(), old.Name)
		case old.State == Bound:
			return fmt.Errorf("the claim %s is still bound to this volume on its old node, %s; "+
				"delete that claim, which leaves the data, and run this again", old.ClaimName(), old.Node)
		default:
			if err := forget(ctx, core, old); err != nil {
				return err
			}
		}
	}
	fresh.Annotations[MadeAnnotation] = "true"
	if _, err := core.PersistentVolumes().Create(ctx, fresh, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("make the PersistentVolume %s: %w", fresh.Name, err)
	}
	return nil
}

// AwaitBound waits until a claim is bound.
func AwaitBound(ctx context.Context, core typedcorev1.CoreV1Interface, name types.NamespacedName) error {
	return poll(ctx, func() (bool, error) {
		claim, err := core.PersistentVolumeClaims(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		return err == nil && claim.Status.Phase == corev1.ClaimBound, err
	})
}
