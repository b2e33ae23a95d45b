package provision

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/configchange"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/wait"
)

// SendFirstAddons gives a new cluster what was left out of its seed, if the home still has that: the add-ons and, after
// user data, the passwords. It waits only until the watched controller can take a configuration, since it may need
// those to become ready.
func SendFirstAddons(ctx context.Context, cluster conn.Cluster, controller wait.Watch) error {
	addons, err := cluster.Home.FirstAddons()
	if err != nil {
		return err
	}
	whole, err := cluster.Home.FirstConfig()
	if err != nil || whole == nil && len(addons) == 0 {
		return err
	}
	cluster = cluster.Whole()
	controller.Enough = func(ctx context.Context) bool { return takesChanges(ctx, cluster) }
	if err := wait.Ready(ctx, cluster, controller); err != nil {
		return conn.Named(controller.Node.Name, err)
	}
	if err := addToFirstRevision(ctx, cluster, whole, addons); err != nil {
		if whole != nil {
			const format = `the cluster runs, but lacks a part of its configuration; run "keelson config apply": %w`
			return fmt.Errorf(format, err)
		}
		return fmt.Errorf(`the cluster runs, but lacks its add-ons; send them with "keelson config apply": %w`, err)
	}
	return cluster.Home.DropFirst()
}

func takesChanges(ctx context.Context, cluster conn.Cluster) bool {
	history, err := configchange.History(ctx, cluster)
	return err == nil && !slices.ContainsFunc(history, func(r configchange.Revision) bool {
		return r.State == "rolling-out" || r.State == "undoing"
	})
}

// addToFirstRevision leaves a later revision alone. That has the add-ons from an earlier try, or is what somebody has
// asked for since. whole, unless it is nil, takes the place of the first revision's settings.
func addToFirstRevision(ctx context.Context, cluster conn.Cluster, whole *config.File, addons []config.Addon) error {
	reply, err := configchange.GetSettings(ctx, cluster)
	if err != nil {
		return err
	}
	file, err := configchange.Parse(reply)
	if err != nil {
		return err
	}
	if reply.GetRevision() != 1 {
		if whole != nil {
			cluster.UI.Progress("The configuration has changed since the bootstrap, so the first one is not sent.")
		} else if len(file.Cluster.Addons) == 0 {
			cluster.UI.Progress("The configuration has changed since the bootstrap, so its first add-ons are not sent.")
		}
		return nil
	}
	what := "the add-ons"
	if whole != nil {
		file, what = whole, "the rest of the configuration"
	}
	cluster.UI.Progress("Sending " + what)
	file.Cluster.Addons = addons
	o := configchange.Options{IfRevision: 1, Output: io.Discard}
	return configchange.ApplyFile(ctx, cluster, "the first configuration", file, o)
}
