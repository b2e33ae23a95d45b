// Package reset takes a node out of its cluster, and destroys its keys and data.
//
// Nothing brings those back. So it first names all that would be lost, and has the user type the node's name.
package reset

import (
	"context"
	"fmt"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/members"
	"github.com/keelson-os/keelson/cli/ui"
)

// Options are those of [Node].
type Options struct {
	Drain members.Drain
	// Force skips the drain, and goes ahead even if the node cannot be removed from its cluster.
	Force bool
	// Reboot restarts the machine afterwards, in place of turning it off.
	Reboot bool
}

// Node resets the selected node or stray, or else the cluster's only node.
func Node(ctx context.Context, cluster conn.Cluster, o Options) error {
	return cluster.OnOneNode(ctx, func(ctx context.Context, s *conn.Session) error { return reset(ctx, cluster, s, o) })
}

func reset(ctx context.Context, cluster conn.Cluster, s *conn.Session, o Options) error {
	name := s.Node.Name
	if s.LastStatus.GetProtection() == nil {
		return reason.NoOwnDisks.New(`it runs in namespaces, and has no disks of its own to reset; ` +
			`use "keelson nodes remove" and "keelson vm delete"`)
	}
	showLosses(ctx, cluster, s)
	if err := confirm(ctx, cluster.UI, name); err != nil {
		return err
	}
	// The list is read after the question, which may have taken long. A node that has been removed, has never joined
	// or cannot read its state has no roles, and no member list.
	known, err := cluster.MembersKnownTo(ctx, s)
	if err != nil && len(s.LastStatus.GetRoles()) > 0 && !o.Force {
		return fmt.Errorf("cannot tell whether the cluster needs it: %w; --force resets it anyway", conn.Plain(err))
	}
	if len(known) > 1 {
		if err := leave(ctx, cluster, name, o); err != nil {
			return err
		}
	}
	reply, err := s.Machine().Reset(ctx, &nodev1.ResetRequest{
		BootId: s.LastStatus.GetBootId(),
		Reboot: o.Reboot,
		Force:  true, // the quorum is no concern: the node has left, or is the last, or the user has forced it
	})
	if err != nil {
		return err
	}
	showResult(cluster.UI, name, reply.GetLeft())
	if len(known) == 0 {
		cluster.UI.Progress(`If it is still a member, end that with "keelson nodes remove".`)
		return nil
	}
	home, err := cluster.Home.Cluster()
	if err != nil {
		return err
	}
	// A local cluster stays in the home, since its machines still exist.
	if len(known) == 1 && !home.Local {
		return cluster.Home.Forget()
	}
	return nil
}

func confirm(ctx context.Context, u ui.UI, name string) error {
	if u.Yes {
		return nil
	}
	return u.Ask(ctx, ui.Question{
		Prompt: "This destroys all keys and data of " + name + ", its volumes and images too. " +
			"Type that name to go ahead: ",
		Answer:     name,
		NoTerminal: "this destroys all its keys and data, its volumes and images too; pass --yes to go ahead",
	})
}

// leave ends the node's membership. With Force, a failure is only reported.
func leave(ctx context.Context, cluster conn.Cluster, name string, o Options) error {
	removal := members.RemoveOptions{Drain: o.Drain, Force: o.Force, Confirmed: true}
	err := members.Remove(ctx, cluster.Whole(), name, removal)
	if err == nil {
		return nil
	}
	if !o.Force {
		return fmt.Errorf("%w; --force resets it anyway", err)
	}
	cluster.UI.Progress(fmt.Sprintf(`%s is still a member, until "keelson nodes remove %[1]s": %v`, name, err))
	return nil
}

func showResult(u ui.UI, name string, disksLeft []string) {
	if len(disksLeft) == 0 {
		u.Progress(name + ": its keys and data are destroyed")
		return
	}
	u.Progress(name + ": its keys and data are destroyed, except on these disks, which were left as they are:")
	for _, disk := range disksLeft {
		u.Progress("  " + disk)
	}
	u.Progress(`Once the machine is a node again, "keelson disks adopt" keeps a disk, ` +
		`and "keelson disks wipe" clears it.`)
}
