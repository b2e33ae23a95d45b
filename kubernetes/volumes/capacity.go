package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// A noRoomError says that a claim does not fit a disk. The claim must wait, or go elsewhere.
type noRoomError struct{ error }

// findRoom is [inTheWay] with the apiserver's volumes, since the cache may not have one that was made a moment ago.
func (p *Provisioner) findRoom(
	ctx context.Context, place localpv.Place, report localpv.Report, name string, claim *corev1.PersistentVolumeClaim,
) ([]*corev1.PersistentVolume, error) {
	// Only this goroutine moves a volume from one label to the other, so none is missed.
	byName := map[string]*corev1.PersistentVolume{}
	for _, label := range []string{localpv.MachineLabel, localpv.KeptLabel} {
		selected := metav1.ListOptions{LabelSelector: label + "=" + place.Machine}
		list, err := p.client.CoreV1().PersistentVolumes().List(ctx, selected)
		if err != nil {
			return nil, err
		}
		for i, v := range list.Items {
			if localpv.PlaceOf(&v) == place {
				byName[v.Name] = &list.Items[i]
			}
		}
	}
	return inTheWay(byName, report, place.Disk, name, claim)
}

// inTheWay returns the kept volumes of a disk that must go, oldest first, for the volume of that name to have the size
// that its claim asks for. It returns a [noRoomError] if the claim would not fit even without all of them.
//
// A kept volume and an orphan count with what they hold. A volume never gives way to a claim of its own former name,
// because a StatefulSet makes one at once when a claim is deleted by mistake. It still gives way when the disk is
// nearly full.
func inTheWay(
	volumes map[string]*corev1.PersistentVolume, report localpv.Report, disk, name string,
	claim *corev1.PersistentVolumeClaim,
) ([]*corev1.PersistentVolume, error) {
	size := sizeOf(claim.Spec.Resources.Requests)
	free, there := report.Room[disk]
	if !there {
		return nil, noRoomError{fmt.Errorf("the node has no disk %q", disk)}
	}
	var kept []*corev1.PersistentVolume
	var inKept, inOrphans int64
	for _, v := range volumes {
		switch {
		case v.Name == name, localpv.ToBeErased(v):
		case localpv.IsKept(v):
			replaced := v.Spec.ClaimRef.Namespace == claim.Namespace && v.Spec.ClaimRef.Name == claim.Name
			if !replaced && report.Held[v.Name] > 0 {
				kept = append(kept, v)
				inKept += report.Held[v.Name]
			}
		default:
			free -= sizeOf(v.Spec.Capacity)
		}
	}
	for _, orphan := range report.Orphans {
		if orphan.Disk == disk && volumes[orphan.Name] == nil {
			inOrphans += orphan.Used
		}
	}
	free -= inOrphans
	if size > free {
		text := "the node has room for " + wholeMiB(max(free, 0))
		if inOrphans >= 1<<20 {
			text += "; orphaned volumes hold " + wholeMiB(inOrphans) + `, see "keelson volumes list"`
		}
		return nil, noRoomError{errors.New(text)}
	}
	slices.SortFunc(kept, localpv.OldestFirst)
	count := 0
	for size > free-inKept {
		inKept -= report.Held[kept[count].Name]
		count++
	}
	return kept[:count], nil
}

func wholeMiB(bytes int64) string {
	return resource.NewQuantity(bytes>>20<<20, resource.BinarySI).String()
}

// makeWay erases volumes for a claim. Call it only once the claim has its room, so that none goes in vain. If it then
// fails, they give way later, when the disk fills.
func (p *Provisioner) makeWay(
	ctx context.Context, volumes []*corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim,
) error {
	for _, v := range volumes {
		why := fmt.Sprintf("the claim %s/%s needs its space", claim.Namespace, claim.Name)
		if err := p.erase(ctx, v, corev1.EventTypeWarning, reasonGaveWay, why); err != nil {
			return err
		}
	}
	return nil
}
