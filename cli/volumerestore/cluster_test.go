package volumerestore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	k8stesting "k8s.io/client-go/testing"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/storage/backupset"
)

const gi = 1 << 30

var (
	errCut         = errors.New("the connection was cut")
	podsResource   = corev1.SchemeGroupVersion.WithResource("pods")
	claimsResource = corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")
)

// A directory holds one word.
type directory struct {
	word   string
	record localpv.Record
}

type machine struct {
	id               string
	dead, controller bool
	shutOut          bool
	err              error
	room             int64
	disks            map[string]map[string]directory
}

// world is a cluster with the namespace "shop", and a backup. Its apiserver binds a volume as soon as it is written.
type world struct {
	*testing.T
	client *fake.Clientset
	core   typedcorev1.CoreV1Interface
	backup Backup
	said   strings.Builder
	yes    bool

	mutex    sync.Mutex
	machines map[string]*machine
	// changes counts what has been written. From cutAt on, unless that is 0, nothing more is.
	changes, cutAt int
	uids, copies   int
}

func must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}})
		w := &world{T: t, client: client, core: client.CoreV1(), machines: map[string]*machine{}, yes: true}
		w.backup = Backup{Lacks: map[string]string{}, Read: readWord}
		client.PrependReactor("*", "*", w.react)
		test(w)
	})
}

// readWord takes a volume's root for its data.
func readWord(_ context.Context, v backupset.Volume, to io.Writer, _ func(files, bytes int64)) error {
	if string(v.Root) == "damaged" {
		return errors.New("a pack is damaged")
	}
	_, err := to.Write(v.Root)
	return err
}

func (w *world) change() error {
	w.changes++
	if w.cutAt > 0 && w.changes >= w.cutAt {
		return errCut
	}
	return nil
}

func (w *world) react(action k8stesting.Action) (bool, runtime.Object, error) {
	if action.GetVerb() == "get" || action.GetVerb() == "list" {
		return false, nil, nil
	}
	if err := w.change(); err != nil {
		return true, nil, err
	}
	switch a := action.(type) {
	case k8stesting.CreateActionImpl:
		w.uids++
		a.Object.(metav1.Object).SetUID(types.UID(fmt.Sprint("uid-", w.uids)))
		if v, is := a.Object.(*corev1.PersistentVolume); is {
			return false, nil, w.bind(v)
		}
	case k8stesting.DeleteActionImpl:
		if a.Resource != podsResource {
			break
		}
		object, err := w.client.Tracker().Get(podsResource, a.Namespace, a.Name)
		if err != nil {
			return true, nil, err
		}
		pod := object.(*corev1.Pod)
		if *a.DeleteOptions.Preconditions.UID != pod.UID {
			return true, nil, apierrors.NewConflict(podsResource.GroupResource(), a.Name, errors.New("another UID"))
		}
		noKubelet := w.machines[pod.Spec.NodeName] == nil || w.machines[pod.Spec.NodeName].dead
		return noKubelet && a.DeleteOptions.GracePeriodSeconds == nil, nil, nil
	}
	return false, nil, nil
}

func (w *world) bind(v *corev1.PersistentVolume) error {
	ref := v.Spec.ClaimRef
	claim := must(w.client.Tracker().Get(claimsResource, ref.Namespace, ref.Name)).(*corev1.PersistentVolumeClaim)
	claim.Spec.VolumeName, claim.Status.Phase, v.Status.Phase = v.Name, corev1.ClaimBound, corev1.VolumeBound
	if place := localpv.PlaceOf(v); w.machines[place.Node] != nil {
		directories := w.machines[place.Node].disks[place.Disk]
		if d, has := directories[v.Name]; has {
			directories[v.Name] = directory{d.word, localpv.RecordOf(v)}
		} else if metav1.HasAnnotation(v.ObjectMeta, localpv.MadeAnnotation) {
			w.Errorf("the PersistentVolume %s was written before its directory", v.Name)
		}
	}
	return w.client.Tracker().Update(claimsResource, claim, ref.Namespace)
}

func (w *world) kubernetes(context.Context) (typedcorev1.CoreV1Interface, error) { return w.core, nil }

func (w *world) members(context.Context) (members []*nodev1.Member, _ error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for name, m := range w.machines {
		role := config.Worker
		if m.controller {
			role = config.Controller
		}
		member := &nodev1.Member{Name: name, MachineId: m.id, Connected: !m.dead && !m.shutOut}
		member.Roles = []string{role}
		members = append(members, member)
	}
	return members, nil
}

func (w *world) runs(_ context.Context, node, _ string) bool {
	return w.machines[node] != nil && !w.machines[node].dead
}

func (w *world) disks(_ context.Context, node string) (map[string]disk, error) {
	m, found := w.machines[node], map[string]disk{}
	if m.err != nil {
		return nil, m.err
	}
	for name, directories := range m.disks {
		found[name] = disk{room: m.room, directories: map[string]localpv.Record{}}
		for volume, d := range directories {
			found[name].directories[volume] = d.record
		}
	}
	return found, nil
}

func (w *world) send(_ context.Context, d delivery, write func(io.Writer) error) error {
	var word strings.Builder
	if err := write(&word); err != nil {
		return err
	}
	if err := w.change(); err != nil {
		return err
	}
	m := w.machines[d.to.Node]
	directories := m.disks[d.to.Disk]
	old, exists := directories[d.name]
	if m.dead || m.id != d.to.Machine || (exists && d.keepAs == "") {
		return fmt.Errorf("the node refuses %+v", d)
	}
	if exists {
		directories[d.keepAs] = old
	}
	fresh := directory{word.String(), old.record}
	if d.record != nil {
		fresh.record = *d.record
	}
	directories[d.name] = fresh
	w.copies++
	return nil
}

// node adds a worker, or puts a new machine in the place of one.
func (w *world) node(name string, room int64, further ...string) *machine {
	w.uids++
	m := &machine{id: fmt.Sprint("machine-", w.uids), room: room, disks: map[string]map[string]directory{}}
	report := localpv.Report{Room: map[string]int64{}}
	for _, disk := range append(further, "") {
		m.disks[disk], report.Room[disk] = map[string]directory{}, room
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name:        name,
		Annotations: map[string]string{localpv.ReportAnnotation: string(must(localpv.ReportFormat.Encode(report)))},
	}}
	node.Status.NodeInfo.MachineID = m.id
	if _, err := w.core.Nodes().Update(w.Context(), node, metav1.UpdateOptions{}); err != nil {
		must(w.core.Nodes().Create(w.Context(), node, metav1.CreateOptions{}))
	}
	w.machines[name] = m
	return m
}

// claim adds one of 2 GiB at "NODE" or "NODE/DISK". Its volume holds "now", and held "then" in the backup.
func (w *world) claim(name, where string) {
	node, disk, _ := strings.Cut(where, "/")
	place := localpv.Place{Node: node, Machine: w.machines[node].id, Disk: disk}
	saved := backupset.Volume{Name: "pvc-" + name, Details: backupset.Details{
		Namespace:   "shop",
		Claim:       name,
		Node:        node,
		Machine:     place.Machine,
		Disk:        disk,
		Size:        2 * gi,
		Bytes:       gi,
		Class:       localpv.ClassName(disk),
		AccessModes: []string{"ReadWriteOnce"},
		Root:        []byte("then"),
	}}
	w.backup.Volumes = append(w.backup.Volumes, saved)
	record := recordFor(saved, shop(name), nil)
	claim := localpv.NewClaim(shop(name), saved.Name, record)
	claim = must(w.core.PersistentVolumeClaims("shop").Create(w.Context(), claim, metav1.CreateOptions{}))
	w.machines[node].disks[disk][saved.Name] = directory{word: "now"}
	must(w.core.PersistentVolumes().Create(w.Context(), localpv.New(saved.Name, place, record, claim),
		metav1.CreateOptions{}))
}

func shop(claim string) types.NamespacedName {
	return types.NamespacedName{Namespace: "shop", Name: claim}
}

// pod adds a bare one, with a label that is its name.
func (w *world) pod(name, node string, claims ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}}}
	pod.Spec.NodeName = node
	for _, claim := range claims {
		source := corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
	}
	pod.Status.Phase = corev1.PodRunning
	return must(w.core.Pods("shop").Create(w.Context(), pod, metav1.CreateOptions{}))
}

func (w *world) update(pod *corev1.Pod) {
	must(w.core.Pods("shop").Update(w.Context(), pod, metav1.UpdateOptions{}))
}

func (w *world) restorer() Restorer {
	return Restorer{backup: w.backup, cluster: w, ui: ui.UI{Messages: &w.said, Yes: w.yes}}
}

func results(rows []Row, err error) string {
	var parts []string
	for _, row := range rows {
		parts = append(parts, strings.TrimPrefix(row.Claim, "shop/")+" "+string(row.Result))
	}
	if err != nil {
		parts = append(parts, "error")
	}
	return strings.Join(parts, ", ")
}

// all restores all volumes, and checks each claim's result.
func (w *world) all(o AllOptions, want string) []Row {
	w.Helper()
	rows, err := w.restorer().All(w.Context(), o)
	if got := results(rows, err); got != want {
		w.Fatalf("the results are %q, and should be %q: %+v, %v", got, want, rows, err)
	}
	return rows
}

func (w *world) one(claim, as, node string) ([]Row, error) {
	return w.restorer().One(w.Context(), OneOptions{Claim: shop(claim), As: shop(as), Node: node})
}

// expectClaims checks where each claim is, and what a pod would find in it.
func (w *world) expectClaims(want string) {
	w.Helper()
	var parts []string
	for _, v := range must(localpv.List(w.Context(), w.core)).Volumes {
		if v.State != localpv.Bound {
			continue
		}
		word := "nothing"
		if m := w.machines[v.Node]; m != nil && !m.dead && m.id == v.Machine && m.disks[v.Disk][v.Name].word != "" {
			word = m.disks[v.Disk][v.Name].word
		}
		if path := localpv.Dir(v.Disk) + "/" + v.Name; v.Object.Spec.Local.Path != path {
			w.Errorf("%s has the path %s", v.Name, v.Object.Spec.Local.Path)
		}
		parts = append(parts, fmt.Sprintf("%s: %s on %s", v.Claim, word, strings.TrimSuffix(v.Node+"/"+v.Disk, "/")))
	}
	slices.Sort(parts)
	w.expect("the claims", strings.Join(parts, ", "), want)
}

// expectPods checks which pods there are, and that none is left in a Secret.
func (w *world) expectPods(want string) {
	w.Helper()
	var parts []string
	for _, pod := range must(w.core.Pods("shop").List(w.Context(), metav1.ListOptions{})).Items {
		state := "new"
		if pod.Status.Phase != "" {
			state = "old"
		}
		line := fmt.Sprintf("%s %s on %s", state, pod.Labels["app"], pod.Spec.NodeName)
		parts = append(parts, strings.TrimSuffix(line, " on "))
	}
	w.expect("the pods", strings.Join(parts, ", "), want)
	if kept := must(w.core.Secrets("").List(w.Context(), metav1.ListOptions{})).Items; len(kept) > 0 {
		w.Errorf("%s is left", kept[0].Name)
	}
}

// words returns what all directories of a node's data partition hold, in the order of their names.
func (w *world) words(node string) string {
	var words []string
	directories := w.machines[node].disks[""]
	for _, name := range slices.Sorted(maps.Keys(directories)) {
		words = append(words, directories[name].word)
	}
	return strings.Join(words, " ")
}

func (w *world) expect(what, got, want string) {
	w.Helper()
	if got != want {
		w.Errorf("%s: %q, and should be %q\n%s", what, got, want, &w.said)
	}
}

func (w *world) expectIn(text, part string) {
	w.Helper()
	if !strings.Contains(text, part) {
		w.Errorf("%q should say %q", text, part)
	}
}
