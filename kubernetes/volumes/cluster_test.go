package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/component-helpers/storage/volume"

	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

const gi = 1 << 30

// errRefused is what a test has the apiserver answer.
var errRefused = errors.New("refused by a webhook")

// T is what the tests need of both testing.T and rapid.T.
type T interface {
	Context() context.Context
	Helper()
	Errorf(format string, args ...any)
	Fatal(args ...any)
}

// cluster is an active controller on a fake apiserver, in a bubble of synctest. The test plays upstream's binder.
type cluster struct {
	T
	client      *fake.Clientset
	core        typedcorev1.CoreV1Interface
	provisioner *Provisioner
	events      *record.FakeRecorder
	revision    int
}

func must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

func expect[V comparable](t T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("%s: %v, and should be %v", what, got, want)
	}
}

// inCluster runs a test on a cluster whose node "a" is the machine "one", with room for 10 GiB.
func inCluster(t *testing.T, test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) { test(newCluster(t)) })
}

func newCluster(t T) *cluster {
	c := &cluster{
		T:      t,
		events: record.NewFakeRecorder(1000),
		client: fake.NewSimpleClientset(&storagev1.StorageClass{
			ObjectMeta:    metav1.ObjectMeta{Name: "local"},
			Provisioner:   localpv.Provisioner,
			ReclaimPolicy: new(corev1.PersistentVolumeReclaimDelete),
		}),
	}
	c.core = c.client.CoreV1()
	c.report("a", "one", localpv.Report{})
	c.elect()
	return c
}

// elect makes a process that remembers nothing the active controller.
func (c *cluster) elect() {
	factory := informers.NewSharedInformerFactory(c.client, 0)
	c.provisioner = NewProvisioner(c.Context(), c.client, factory)
	c.provisioner.events = c.events
	factory.Start(c.Context().Done())
	factory.WaitForCacheSync(c.Context().Done())
}

// settle lets the active controller take all its steps.
func (c *cluster) settle() {
	c.Helper()
	for range 4 {
		synctest.Wait()
		if err := c.provisioner.Write(c.Context()); err != nil && !errors.Is(err, errRefused) {
			c.Fatal(err)
		}
	}
	synctest.Wait()
}

func (c *cluster) runFor(d time.Duration) {
	c.Helper()
	end := time.Now().Add(d)
	for time.Now().Before(end) {
		time.Sleep(30 * time.Minute)
		c.settle()
	}
}

func (c *cluster) report(name, machine string, report localpv.Report) {
	if report.Room == nil {
		report.Room = map[string]int64{"": 10 * gi}
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name:        name,
		Annotations: map[string]string{localpv.ReportAnnotation: string(must(localpv.ReportFormat.Encode(report)))},
	}}
	node.Status.NodeInfo.MachineID = machine
	if _, err := c.core.Nodes().Update(c.Context(), node, metav1.UpdateOptions{}); err != nil {
		must(c.core.Nodes().Create(c.Context(), node, metav1.CreateOptions{}))
	}
}

// claim asks for a volume on "a", which is named "pvc-NAME", and binds it if it is made.
func (c *cluster) claim(name string, gib int) {
	c.Helper()
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace:   "shop",
		Name:        name,
		UID:         types.UID(name),
		Annotations: map[string]string{volume.AnnStorageProvisioner: localpv.Provisioner, volume.AnnSelectedNode: "a"},
	}}
	claim.Spec.StorageClassName = new("local")
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
	claim.Spec.Resources.Requests = gibs(gib)
	must(c.core.PersistentVolumeClaims("shop").Create(c.Context(), claim, metav1.CreateOptions{}))
	c.settle()
	if c.volume(name) == nil {
		return
	}
	claim.Spec.VolumeName, claim.Status.Phase, claim.Status.Capacity = "pvc-"+name, corev1.ClaimBound, gibs(gib)
	must(c.core.PersistentVolumeClaims("shop").Update(c.Context(), claim, metav1.UpdateOptions{}))
	c.edit(name, func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeBound })
}

func gibs(n int) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(fmt.Sprint(n, "Gi"))}
}

// release deletes claims, in order.
func (c *cluster) release(names ...string) {
	c.Helper()
	for _, name := range names {
		if err := c.core.PersistentVolumeClaims("shop").Delete(c.Context(), name, metav1.DeleteOptions{}); err != nil {
			c.Fatal(err)
		}
		c.edit(name, func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeReleased })
	}
}

// hold has the node say how many GiB the volumes of deleted claims hold.
func (c *cluster) hold(gib map[string]int64) {
	held := map[string]int64{}
	for claim, amount := range gib {
		held["pvc-"+claim] = amount * gi
	}
	c.report("a", "one", localpv.Report{Held: held})
}

// volume returns nil if there is none.
func (c *cluster) volume(claim string) *corev1.PersistentVolume {
	v, err := c.core.PersistentVolumes().Get(c.Context(), "pvc-"+claim, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return v
}

func (c *cluster) edit(claim string, edit func(*corev1.PersistentVolume)) {
	c.Helper()
	v := c.volume(claim)
	edit(v)
	c.revision++
	v.ResourceVersion = strconv.Itoa(c.revision)
	must(c.core.PersistentVolumes().Update(c.Context(), v, metav1.UpdateOptions{}))
	c.settle()
}

// expectErasing checks whose volumes a node of any release would erase.
func (c *cluster) expectErasing(claims string) {
	c.Helper()
	var doomed []string
	for _, v := range must(c.core.PersistentVolumes().List(c.Context(), metav1.ListOptions{})).Items {
		if _, is := v.Annotations["keelson.io/delete"]; is && v.Labels["keelson.io/machine"] != "" {
			doomed = append(doomed, strings.TrimPrefix(v.Name, "pvc-"))
		}
	}
	slices.Sort(doomed)
	expect(c.T, "the volumes to be erased", strings.Join(doomed, " "), claims)
}

func (c *cluster) expectEvent(want string) {
	c.Helper()
	var all []string
	for len(c.events.Events) > 0 {
		all = append(all, <-c.events.Events)
	}
	if !strings.Contains(strings.Join(all, "\n"), want) {
		c.Errorf("no event says %q: %q", want, all)
	}
}
