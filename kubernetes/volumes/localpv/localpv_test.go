package localpv

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"
)

var (
	here   = Place{Node: "a", Machine: "one"}
	shopDB = types.NamespacedName{Namespace: "shop", Name: "db"}
	record = Record{
		Namespace:   "shop",
		Claim:       "db",
		Size:        1 << 30,
		Class:       "local",
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod},
		Policy:      corev1.PersistentVolumeReclaimDelete,
	}
)

func claim(uid types.UID, volume string) *corev1.PersistentVolumeClaim {
	c := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", UID: uid}}
	c.Spec.VolumeName = volume
	return c
}

func released(place Place) *corev1.PersistentVolume {
	v := New("pvc-1", place, record, claim("old", ""))
	v.Status.Phase = corev1.VolumeReleased
	return v
}

// cluster has the namespace "shop", and the node "a" with these orphans.
func cluster(t *testing.T, orphans []Orphan, objects ...runtime.Object) *fake.Clientset {
	text, err := ReportFormat.Encode(Report{Room: map[string]int64{"": 1 << 40}, Orphans: orphans})
	if err != nil {
		t.Fatal(err)
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "a", Annotations: map[string]string{ReportAnnotation: string(text)}},
	}
	node.Status.NodeInfo.MachineID = "one"
	client := fake.NewSimpleClientset(
		append(objects, node, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}})...)
	client.PrependReactor("create", "persistentvolumeclaims", func(a k8stesting.Action) (bool, runtime.Object, error) {
		a.(k8stesting.CreateAction).GetObject().(*corev1.PersistentVolumeClaim).UID = "new"
		return false, nil, nil
	})
	return client
}

func inventory(t *testing.T, client *fake.Clientset) Inventory {
	t.Helper()
	all, err := List(t.Context(), client.CoreV1())
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func find(t *testing.T, client *fake.Clientset, name string) Volume {
	t.Helper()
	v, err := inventory(t, client).Find(name, "")
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// summary has a line for each volume, and then the number of claims.
func summary(t *testing.T, client *fake.Clientset) string {
	t.Helper()
	var text strings.Builder
	for _, v := range inventory(t, client).Volumes {
		fmt.Fprintf(&text, "%s on %s %s %s", v.Name, v.Node, v.State, v.ClaimName())
		if v.Object != nil && ToBeErased(v.Object) {
			text.WriteString(" erasing")
		}
		text.WriteString("; ")
	}
	claims, err := client.CoreV1().PersistentVolumeClaims("").List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return text.String() + fmt.Sprint(len(claims.Items))
}

func TestUndeleteAndPurge(t *testing.T) {
	orphan := []Orphan{{Name: "pvc-1", Record: record}}
	gone := Place{Node: "b", Machine: "zero"}
	doomed := released(here)
	RequestErasure(doomed)
	byHand := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "rescue"}}
	byHand.Spec.HostPath = &corev1.HostPathVolumeSource{Path: "/var/lib/volumes/pvc-1/data"}
	const bound, erasing = "pvc-1 on a bound shop/db; 1", "pvc-1 on a deleted shop/db erasing; "
	// An outcome is the summary afterwards, or "!" and words of the error, after which nothing may have changed.
	for name, c := range map[string]struct {
		orphans         []Orphan
		objects         []runtime.Object
		undelete, purge string
	}{
		"deleted":        {nil, []runtime.Object{released(here)}, bound, erasing + "0"},
		"orphaned":       {orphan, nil, bound, erasing + "0"},
		"a stale report": {orphan, []runtime.Object{released(here)}, bound, erasing + "0"},
		"bound": {
			nil, []runtime.Object{released(here), claim("old", "pvc-1")},
			"!is bound to", "!delete that first",
		},
		"being erased": {nil, []runtime.Object{doomed}, "!is being erased", erasing + "0"},
		"the name taken": {
			nil, []runtime.Object{released(here), claim("other", "pvc-2")},
			"!scale a StatefulSet to 0", erasing + "1",
		},
		"interrupted":   {nil, []runtime.Object{released(here), claim("new", "pvc-1")}, bound, erasing + "1"},
		"named by hand": {orphan, []runtime.Object{byHand}, "!PersistentVolume rescue", "!PersistentVolume rescue"},
		"its node gone": {nil, []runtime.Object{released(gone)}, "pvc-1 on b bound shop/db; 1", "0"},
		"on a new node": {orphan, []runtime.Object{released(gone)}, bound, erasing + "0"},
		"its claim waits": {
			orphan, []runtime.Object{released(gone), claim("old", "pvc-1")},
			"!delete that claim", "!delete that claim",
		},
		"a path as disk": {
			[]Orphan{{Name: "pvc-1", Disk: "../..", Record: record}}, nil, "!a volume's name", "!a volume's name",
		},
	} {
		for verb, want := range map[string]string{"undelete": c.undelete, "purge": c.purge} {
			t.Run(verb+" "+name, func(t *testing.T) {
				client := cluster(t, c.orphans, c.objects...)
				before, v := summary(t, client), find(t, client, "pvc-1")
				var err error
				if verb == "purge" {
					err = Purge(t.Context(), client.CoreV1(), v)
				} else {
					err = Undelete(t.Context(), client.CoreV1(), v, shopDB)
				}
				words, refused := strings.CutPrefix(want, "!")
				if refused {
					want = before
				}
				if (err != nil) != refused || refused && !strings.Contains(err.Error(), words) {
					t.Errorf("the error is: %v", err)
				}
				if got := summary(t, client); got != want {
					t.Errorf("the cluster has %q, and should have %q", got, want)
				}
			})
		}
	}
}

func TestAVolumeThatChangedSinceItWasShownIsLeftAlone(t *testing.T) {
	client := cluster(t, nil, released(here))
	shown := find(t, client, "pvc-1")
	if err := Undelete(t.Context(), client.CoreV1(), shown, shopDB); err != nil {
		t.Fatal(err)
	}
	err := Purge(t.Context(), client.CoreV1(), shown)
	if err == nil || summary(t, client) != "pvc-1 on a bound shop/db; 1" {
		t.Errorf("the cluster has %q, and the error is: %v", summary(t, client), err)
	}
}

func TestAFailedUndeleteLeavesNoClaim(t *testing.T) {
	client := cluster(t, nil, released(here))
	refusal := errors.New("refused by a webhook")
	client.PrependReactor("update", "persistentvolumes", func(k8stesting.Action) (bool, runtime.Object, error) {
		return true, nil, refusal
	})
	err := Undelete(t.Context(), client.CoreV1(), find(t, client, "pvc-1"), shopDB)
	if !errors.Is(err, refusal) || summary(t, client) != "pvc-1 on a deleted shop/db; 0" {
		t.Errorf("the cluster has %q, and the error is: %v", summary(t, client), err)
	}
}

func TestAnOrphanWithNoRecordGetsItsDisksClass(t *testing.T) {
	client := cluster(t, []Orphan{{Name: "pvc-1", Disk: "bulk", Record: Record{Size: 5 << 20}}})
	if err := Undelete(t.Context(), client.CoreV1(), find(t, client, "pvc-1"), shopDB); err != nil {
		t.Fatal(err)
	}
	v := find(t, client, "pvc-1")
	path, made := v.Object.Spec.Local.Path, v.Object.Annotations[MadeAnnotation]
	got := fmt.Sprint(v.Class, v.AccessModes, v.Size>>20, " ", path, " ", made)
	if want := "local-bulk[ReadWriteOnce] 5 /run/mnt/bulk/volumes/pvc-1 true"; got != want {
		t.Errorf("the volume is %q, and should be %q", got, want)
	}
}

func TestAClaimsNameIsChecked(t *testing.T) {
	cases := map[string]bool{"shop/db-0": true, "db": false, "shop/": false, "/db": false, "a/b/c": false}
	for text, good := range cases {
		if _, err := ParseClaim(text); (err == nil) != good {
			t.Errorf("%q: %v", text, err)
		}
	}
}
