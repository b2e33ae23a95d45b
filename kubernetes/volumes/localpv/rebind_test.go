package localpv

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestAMovedVolumeKeepsWhatItsUserHasSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owner := claim("owner", "pvc-1")
		old := New("pvc-1", Place{Node: "b", Machine: "zero", Disk: "bulk"}, record, owner)
		old.Labels["team"], old.Spec.MountOptions = "shop", []string{"noatime"}
		old.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		client := cluster(t, nil, old, owner)
		if err := Rebind(t.Context(), client.CoreV1(), claim("another", ""), "pvc-1", here, record); err == nil {
			t.Error("another claim has got the volume")
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := Rebind(ctx, client.CoreV1(), owner, "pvc-1", here, record)
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with no binder, it should wait: %v", err)
		}
		v := find(t, client, "pvc-1")
		if v.Place != here || v.State != Bound || v.Object.Spec.Local.Path != "/var/lib/volumes/pvc-1" ||
			!metav1.HasAnnotation(v.Object.ObjectMeta, MadeAnnotation) {
			t.Errorf("it has not moved: %v", v.Object)
		}
		if v.Object.Labels["team"] != "shop" || len(v.Object.Spec.MountOptions) != 1 || v.Policy != "Retain" {
			t.Errorf("it has changed: %v", v.Object)
		}
	})
}

func TestTheCopyThatAMoveLeavesBehindIsUndeletedAndPurgedUnderAnotherName(t *testing.T) {
	for _, purge := range []bool{false, true} {
		owner := claim("owner", "pvc-1")
		moved := New("pvc-1", here, record, owner)
		client := cluster(t, []Orphan{{Name: "pvc-1", Disk: "bulk", Record: record}}, moved, owner)
		v, err := inventory(t, client).Find("pvc-1", "a")
		if err != nil {
			t.Fatal(err)
		}
		if purge {
			err = Purge(t.Context(), client.CoreV1(), v)
		} else {
			err = Undelete(t.Context(), client.CoreV1(), v, types.NamespacedName{Namespace: "shop", Name: "old"})
		}
		if err != nil {
			t.Fatal(err)
		}
		left, own := find(t, client, v.Name), find(t, client, "pvc-1")
		if left.Disk != "bulk" || left.Object.Annotations[TakesAnnotation] != "pvc-1" ||
			ToBeErased(left.Object) != purge || (left.State == Bound) == purge {
			t.Errorf("the copy's PersistentVolume is %v", left.Object)
		}
		if own.Place != here || own.State != Bound || ToBeErased(own.Object) {
			t.Errorf("the moved volume's is %v", own.Object)
		}
	}
}
