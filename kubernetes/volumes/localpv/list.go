package localpv

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// A State says whether a volume has a claim.
type State string

// A volume is Bound while its claim exists, and then Deleted. It is Orphaned if it has no PersistentVolume.
const (
	Bound    State = "bound"
	Deleted  State = "deleted"
	Orphaned State = "orphaned"
)

// A Volume is a directory on a node's disk, as far as Kubernetes knows it.
type Volume struct {
	Name  string
	State State
	Place
	Record
	// Used is known only for an orphan.
	Used int64
	// Stranded says that its machine is not in the cluster.
	Stranded bool
	// Object is its PersistentVolume. An orphan has none.
	Object *corev1.PersistentVolume
	// Foreign says that Object is one that Keelson did not write, and that names the directory.
	Foreign bool
	// formerName is set for an orphan that cannot keep its name. Name is then the one that it gets.
	formerName string
}

// ClaimName returns NAMESPACE/NAME, or "" if it is not known.
func (v Volume) ClaimName() string {
	if v.Claim == "" {
		return ""
	}
	return v.Namespace + "/" + v.Claim
}

// Expires reports whether the volume is erased some time after its claim has been deleted.
func (v Volume) Expires() bool {
	return v.Object != nil && !v.Foreign && v.Policy == corev1.PersistentVolumeReclaimDelete && claimUID(v.Object) != ""
}

// An Inventory is all local volumes of a cluster.
type Inventory struct {
	Volumes []Volume
	// Machines are the IDs of the nodes, by name.
	Machines map[string]string
	// Reports are by node. One that has not reported has none.
	Reports map[string]Report
}

// List reads the inventory from the apiserver.
func List(ctx context.Context, core typedcorev1.CoreV1Interface) (Inventory, error) {
	nodes, err := core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return Inventory{}, fmt.Errorf("list the Nodes: %w", err)
	}
	volumes, err := core.PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return Inventory{}, fmt.Errorf("list the PersistentVolumes: %w", err)
	}
	// Claims come last, so that one is missing only if it has been deleted.
	claims, err := core.PersistentVolumeClaims("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return Inventory{}, fmt.Errorf("list the claims: %w", err)
	}
	return Take(nodes.Items, volumes.Items, claims.Items), nil
}

// Take makes the inventory of a cluster that has these objects.
func Take(nodes []corev1.Node, volumes []corev1.PersistentVolume, claims []corev1.PersistentVolumeClaim) Inventory {
	machines := map[string]string{}
	inventory := Inventory{Machines: machines, Reports: map[string]Report{}}
	for _, node := range nodes {
		machines[node.Name] = node.Status.NodeInfo.MachineID
	}
	exists := map[types.UID]bool{}
	for _, claim := range claims {
		exists[claim.UID] = true
	}
	for i := range volumes {
		if found := describe(&volumes[i], exists); found.Machine != "" {
			found.Stranded = machines[found.Node] != found.Machine
			inventory.Volumes = append(inventory.Volumes, found)
		}
	}
	for i := range nodes {
		node, report := nodes[i].Name, ReportOf(&nodes[i])
		if report.Room != nil {
			inventory.Reports[node] = report
		}
		for _, orphan := range report.Orphans {
			if isBeingTaken(volumes, Place{Node: node, Machine: machines[node], Disk: orphan.Disk}, orphan.Name) {
				continue // it is listed under its new name
			}
			found := Volume{State: Orphaned, Record: orphan.Record, Used: orphan.Used}
			if v := volumeUsing(volumes, node, orphan); v != nil {
				found = describe(v, exists)
				if found.Machine != "" {
					continue // it is listed already
				}
				found.Foreign = true
			}
			found.Name, found.Place = orphan.Name, Place{Node: node, Machine: machines[node], Disk: orphan.Disk}
			inventory.Volumes = append(inventory.Volumes, found)
		}
	}
	slices.SortFunc(inventory.Volumes, func(a, b Volume) int {
		return cmp.Or(
			cmp.Compare(a.Node, b.Node),
			cmp.Compare(a.ClaimName(), b.ClaimName()),
			cmp.Compare(a.Name, b.Name),
		)
	})
	return inventory
}

func describe(v *corev1.PersistentVolume, claimExists map[types.UID]bool) Volume {
	found := Volume{
		Name:   v.Name,
		State:  Deleted,
		Place:  PlaceOf(v),
		Record: RecordOf(v),
		Object: v,
	}
	if v.Spec.ClaimRef != nil && claimExists[v.Spec.ClaimRef.UID] {
		found.State = Bound
	}
	return found
}

// volumeUsing returns a PersistentVolume through which a pod on the node could use the directory, or a part of it.
func volumeUsing(volumes []corev1.PersistentVolume, node string, orphan Orphan) *corev1.PersistentVolume {
	directory := filepath.Join(Dir(orphan.Disk), orphan.Name) + "/"
	for i := range volumes {
		v, path := &volumes[i], ""
		if v.Spec.Local != nil {
			path = v.Spec.Local.Path
		} else if v.Spec.HostPath != nil {
			path = v.Spec.HostPath.Path
		}
		if strings.HasPrefix(filepath.Clean(path)+"/", directory) && cmp.Or(PlaceOf(v).Node, node) == node {
			return v
		}
	}
	return nil
}

// Find returns the volume of a name, to undelete or purge it. Unless node is empty, it looks only there.
// A directory that a node has is taken before a PersistentVolume whose machine is gone.
func (i Inventory) Find(name, node string) (Volume, error) {
	var present, stranded []Volume
	for _, v := range i.Volumes {
		switch {
		case v.Name != name || (node != "" && v.Node != node):
		case v.Stranded:
			stranded = append(stranded, v)
		default:
			present = append(present, v)
		}
	}
	// A volume that has moved to another disk of its node has left an orphan, and --node cannot tell the two apart.
	isBound := func(v Volume) bool { return v.State == Bound }
	if node != "" && len(present) == 2 && isBound(present[0]) != isBound(present[1]) {
		present = slices.DeleteFunc(present, isBound)
	}
	switch {
	case len(present) > 1:
		return Volume{}, fmt.Errorf("both %s and %s have a volume %s; say which node, with --node",
			present[0].Where(), present[1].Where(), name)
	case len(present) == 1:
		return i.withFreeName(present[0]), nil
	case len(stranded) > 0:
		return stranded[0], nil
	}
	return Volume{}, fmt.Errorf(`there is no volume %q; "keelson volumes list" shows their names`, name)
}

// Where names the place for a person.
func (p Place) Where() string {
	if p.Disk == "" {
		return p.Node
	}
	return p.Node + "'s disk " + p.Disk
}
