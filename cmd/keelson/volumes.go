package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// volumeTimeout bounds the wait for a claim to be bound, and for a folder to be erased.
const volumeTimeout = 10 * time.Minute

type volumeRow struct {
	Name string `json:"name"`
	Node string `json:"node"`
	// Claim is NAMESPACE/NAME. It is empty for a folder that has no record.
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

func newVolumeRow(v localpv.Volume) volumeRow {
	row := volumeRow{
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
		notes = append(notes, "holds "+size(v.Used))
	case v.Foreign:
		notes = append(notes, "named by the PersistentVolume "+v.Object.Name)
	case localpv.ToBeErased(v.Object):
		row.Erasing = true
		notes = append(notes, "being erased")
	case v.State == localpv.Deleted && v.Expires():
		kept, _ := localpv.KeptOf(v.Object) // one that has no count yet has all of its time left
		row.KeptHours = new(int(kept.Left() / time.Hour))
		notes = append(notes, "kept for another "+brief(kept.Left()))
	case v.State == localpv.Deleted:
		notes = append(notes, "kept until it is purged")
	}
	if v.Stranded {
		notes = append(notes, "its machine is not in the cluster")
	}
	row.Note = strings.Join(notes, "; ")
	return row
}

const volumeHeader = "VOLUME NODE DISK CLAIM SIZE STATE NOTE"

func (r volumeRow) cells() []string {
	return []string{r.Name, r.Node, orDash(r.Disk), orDash(r.Claim), size(r.SizeBytes), string(r.State), orDash(r.Note)}
}

func (c *cli) volumes() *cobra.Command {
	return group(&cobra.Command{Use: "volumes", Short: "Manage local volumes"},
		report("list", "List the local volumes: bound, deleted and orphaned", volumeHeader, c.listVolumes),
		c.undeleteVolume(),
		command("purge VOLUME", "Erase a deleted or orphaned volume now", c.purgeVolume))
}

// inventory asks any controller, whatever --node says.
func (c *cli) inventory(ctx context.Context) (typedcorev1.CoreV1Interface, localpv.Inventory, error) {
	client, err := c.forCluster().kubernetes(ctx)
	if err != nil {
		return nil, localpv.Inventory{}, err
	}
	inventory, err := localpv.List(ctx, client.CoreV1())
	return client.CoreV1(), inventory, err
}

func (c *cli) listVolumes(ctx context.Context, _ []string) ([]volumeRow, error) {
	_, inventory, err := c.inventory(ctx)
	if err != nil {
		return nil, err
	}
	only := strings.ToLower(c.node)
	var rows []volumeRow
	for _, v := range inventory.Volumes {
		if cmp.Or(only, v.Node) == v.Node {
			rows = append(rows, newVolumeRow(v))
		}
	}
	if only != "" && len(rows) == 0 { // one that has left may still have volumes
		if _, err := c.find(ctx, only); err != nil {
			return nil, err
		}
	}
	for node, report := range inventory.Reports {
		if report.Unlisted > 0 && cmp.Or(only, node) == node {
			progress(fmt.Sprintf("%s: %d more orphaned volumes are listed once there are fewer", node, report.Unlisted))
		}
	}
	return rows, nil
}

func (c *cli) findVolume(ctx context.Context, name string) (typedcorev1.CoreV1Interface, localpv.Volume, error) {
	core, inventory, err := c.inventory(ctx)
	if err != nil {
		return nil, localpv.Volume{}, err
	}
	v, err := inventory.Find(name, strings.ToLower(c.node))
	return core, v, err
}

func (c *cli) undeleteVolume() *cobra.Command {
	var as string
	const short = "Bring a deleted or orphaned volume back, with a claim of its old name"
	cmd := command("undelete VOLUME", short, func(ctx context.Context, args []string) error {
		core, v, err := c.findVolume(ctx, args[0])
		if err != nil {
			return err
		}
		if as == "" && v.ClaimName() == "" {
			return fmt.Errorf("nothing says which claim %s had; name one with --as NAMESPACE/NAME", v.Name)
		}
		claim, err := localpv.ParseClaim(cmp.Or(as, v.ClaimName()))
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, volumeTimeout)
		defer cancel()
		if err := localpv.Undelete(ctx, core, v, claim); err != nil {
			return err
		}
		if err := localpv.AwaitBound(ctx, core, claim); err != nil {
			return fmt.Errorf("the volume is reserved for the claim %s, which is not bound yet: %w", claim, err)
		}
		progress(fmt.Sprintf("The claim %s is bound to %s, on %s.", claim, v.Name, v.Where()))
		if v.Stranded {
			progress("That machine is not in the cluster, so the claim's pods wait until its disk is back.")
		}
		return nil
	})
	cmd.Flags().StringVar(&as, "as", "", "the claim to make, as NAMESPACE/NAME (default: the volume's last)")
	return cmd
}

func (c *cli) purgeVolume(ctx context.Context, args []string) error {
	core, v, err := c.findVolume(ctx, args[0])
	if err != nil {
		return err
	}
	if err := v.CheckPurge(); err != nil {
		return err
	}
	progress(describeVolume(v))
	consequence := "erases that volume's data for good"
	if v.Stranded {
		consequence = "deletes that volume's PersistentVolume, and leaves its data on the disk that is gone"
	}
	if err := c.confirm(ctx, consequence); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, volumeTimeout)
	defer cancel()
	if err := localpv.Purge(ctx, core, v); err != nil {
		return err
	}
	if m, err := c.member(ctx, v.Node); err == nil && m.State != "connected" && !v.Stranded {
		progress(v.Node + ": it is out of touch, and erases the volume when it is back")
		return nil
	}
	if err := localpv.AwaitGone(ctx, core, v.Name); err != nil {
		return fmt.Errorf(`the volume is not erased yet; the service "volumes" of %s says why: %w`, v.Node, err)
	}
	progress(v.Name + ": purged")
	return nil
}

// describeVolume writes one line, which begins with what a person knows the volume by.
func describeVolume(v localpv.Volume) string {
	where := "on " + v.Where()
	if v.Size > 0 {
		where = size(v.Size) + " " + where
	}
	facts := []string{v.Name, where, string(v.State), newVolumeRow(v).Note}
	facts = slices.DeleteFunc(facts, func(fact string) bool { return fact == "" })
	return cmp.Or(v.ClaimName(), "no known claim") + " (" + strings.Join(facts, ", ") + ")"
}
