// Package volumes lists, undeletes and purges local volumes, and tells the user which of them a command puts at risk.
//
// It works through the apiserver. Package localpv has the rules, which the nodes share.
package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/kubeconfig"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// timeout bounds the wait for a claim to be bound, and for a directory to be erased.
const timeout = 10 * time.Minute

// A Row is a volume as "keelson volumes list" shows it.
type Row struct {
	Name string `json:"name"`
	Node string `json:"node"`
	// Claim is NAMESPACE/NAME. It is empty for a directory that has no record.
	Claim string        `json:"claim"`
	State localpv.State `json:"state"`
	// Disk is empty for the data partition.
	Disk      string `json:"disk"`
	Class     string `json:"class"`
	SizeBytes int64  `json:"sizeBytes"`
	// KeptHours is how much longer a deleted claim's volume is kept. It is absent if the volume does not expire.
	KeptHours *int `json:"keptHours,omitempty"`
	// Erasing says that its node has been told to erase it.
	Erasing bool `json:"erasing"`
	// Stranded says that its machine is not in the cluster.
	Stranded bool   `json:"stranded"`
	Note     string `json:"note"`
}

// Header names the columns of a [Row].
const Header = "VOLUME NODE DISK CLAIM SIZE STATE NOTE"

// Cells returns the row's columns.
func (r Row) Cells() []string {
	return []string{
		r.Name,
		r.Node,
		ui.OrDash(r.Disk),
		ui.OrDash(r.Claim),
		ui.Size(r.SizeBytes),
		string(r.State),
		ui.OrDash(r.Note),
	}
}

// nodes is what is known of the cluster's nodes, by name.
type nodes struct {
	machines     map[string]string
	disconnected []string
}

// nodesOf takes no node for disconnected if the members cannot be listed.
func nodesOf(ctx context.Context, cluster conn.Cluster, inventory localpv.Inventory) nodes {
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	n := nodes{machines: inventory.Machines}
	members, _ := cluster.Whole().Members(ctx) // It is only for a note.
	for _, m := range members {
		if !conn.IsConnected(m) {
			n.disconnected = append(n.disconnected, m.GetName())
		}
	}
	return n
}

func newRow(v localpv.Volume, n nodes) Row {
	row := Row{
		Name:      v.Name,
		Node:      v.Node,
		Claim:     v.ClaimName(),
		State:     v.State,
		Disk:      v.Disk,
		Class:     v.Class,
		SizeBytes: v.Size,
		Stranded:  v.Stranded,
	}
	var notes []string
	switch {
	case v.State == localpv.Orphaned:
		notes = append(notes, "holds "+ui.Size(v.Used))
	case v.Foreign:
		notes = append(notes, "named by the PersistentVolume "+v.Object.Name)
	case localpv.ToBeErased(v.Object):
		row.Erasing = true
		notes = append(notes, "being erased")
	case v.State == localpv.Deleted && v.Expires():
		kept, _ := localpv.KeptOf(v.Object) // one that has no count yet has all of its time left
		row.KeptHours = new(int(kept.Left() / time.Hour))
		notes = append(notes, "kept for another "+ui.Duration(kept.Left()))
	case v.State == localpv.Deleted:
		notes = append(notes, "kept until it is purged")
	}
	switch {
	case v.Stranded && n.machines[v.Node] != "":
		notes = append(notes, "its machine has left, and the node "+v.Node+" is now another machine")
	case v.Stranded:
		notes = append(notes, "its machine is not in the cluster")
	case slices.Contains(n.disconnected, v.Node):
		notes = append(notes, "its node is not connected")
	}
	row.Note = strings.Join(notes, "; ")
	return row
}

// describe returns one line, which begins with the claim, since that is what a person knows a volume by.
func describe(v localpv.Volume) string {
	where := "on " + v.Where()
	if v.Size > 0 {
		where = ui.Size(v.Size) + " " + where
	}
	facts := []string{v.Name, where, string(v.State), newRow(v, nodes{}).Note}
	facts = slices.DeleteFunc(facts, func(fact string) bool { return fact == "" })
	return cmp.Or(v.ClaimName(), "no known claim") + " (" + strings.Join(facts, ", ") + ")"
}

// takeInventory asks any controller, whichever node the user has chosen.
func takeInventory(ctx context.Context, cluster conn.Cluster) (typedcorev1.CoreV1Interface, localpv.Inventory, error) {
	client, err := kubeconfig.Client(ctx, cluster.Whole())
	if err != nil {
		return nil, localpv.Inventory{}, err
	}
	inventory, err := localpv.List(ctx, client.CoreV1())
	return client.CoreV1(), inventory, err
}

// List returns the volumes of the chosen node, or else all.
func List(ctx context.Context, cluster conn.Cluster) ([]Row, error) {
	_, inventory, err := takeInventory(ctx, cluster)
	if err != nil {
		return nil, err
	}
	chosen := strings.ToLower(cluster.Node)
	known := nodesOf(ctx, cluster, inventory)
	var rows []Row
	for _, v := range inventory.Volumes {
		if chosen == "" || v.Node == chosen {
			rows = append(rows, newRow(v, known))
		}
	}
	// The name is checked only now, since a node that has left the cluster may still have volumes.
	if chosen != "" && len(rows) == 0 {
		if _, err := cluster.Find(ctx, chosen); err != nil {
			return nil, err
		}
	}
	for node, report := range inventory.Reports {
		if report.Unlisted > 0 && (chosen == "" || node == chosen) {
			const format = "%s: %d more orphaned volumes are listed once there are fewer"
			cluster.UI.Progress(fmt.Sprintf(format, node, report.Unlisted))
		}
	}
	return rows, nil
}

func find(ctx context.Context, cluster conn.Cluster, name string) (typedcorev1.CoreV1Interface, localpv.Volume, error) {
	core, inventory, err := takeInventory(ctx, cluster)
	if err != nil {
		return nil, localpv.Volume{}, err
	}
	v, err := inventory.Find(name, strings.ToLower(cluster.Node))
	return core, v, err
}

// Undelete binds a deleted or orphaned volume to a new claim. That is named NAMESPACE/NAME, or with "" as the last was.
func Undelete(ctx context.Context, cluster conn.Cluster, name, claimName string) error {
	core, v, err := find(ctx, cluster, name)
	if err != nil {
		return err
	}
	claimName = cmp.Or(claimName, v.ClaimName())
	if claimName == "" {
		return fmt.Errorf("nothing says which claim %s had; name one with --as NAMESPACE/NAME", v.Name)
	}
	claim, err := localpv.ParseClaim(claimName)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := localpv.Undelete(ctx, core, v, claim); err != nil {
		return err
	}
	if err := localpv.AwaitBound(ctx, core, claim); err != nil {
		return fmt.Errorf("the volume is reserved for the claim %s, which is not bound yet: %w", claim, err)
	}
	cluster.UI.Progress(fmt.Sprintf("The claim %s is bound to %s, on %s.", claim, v.Name, v.Where()))
	if v.Stranded {
		cluster.UI.Progress("That machine is not in the cluster, so the claim's pods wait until its disk is back.")
	}
	return nil
}

// Purge erases a deleted or orphaned volume, if the user agrees. It waits for that unless the node is unreachable.
func Purge(ctx context.Context, cluster conn.Cluster, name string) error {
	core, v, err := find(ctx, cluster, name)
	if err != nil {
		return err
	}
	if err := v.CheckPurge(); err != nil {
		return err
	}
	cluster.UI.Progress(describe(v))
	consequence := "erases that volume's data for good"
	if v.Stranded {
		consequence = "deletes that volume's PersistentVolume, and leaves its data on the disk that is gone"
	}
	if err := cluster.UI.Confirm(ctx, consequence); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := localpv.Purge(ctx, core, v); err != nil {
		return err
	}
	member, err := cluster.Member(ctx, v.Node)
	if err == nil && !conn.IsConnected(member) && !v.Stranded {
		cluster.UI.Progress(v.Node + ": it is unreachable, and erases the volume when it is back")
		return nil
	}
	if err := localpv.AwaitGone(ctx, core, v.Name); err != nil {
		return fmt.Errorf(`the volume is not erased yet; the service "volumes" of %s says why: %w`, v.Node, err)
	}
	cluster.UI.Progress(name + ": purged")
	return nil
}
