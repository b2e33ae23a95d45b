// Package support writes the archive that a user sends with a report of a fault: the state, the configuration and the
// logs of every node, without secrets.
//
// It collects what it can. A part that cannot be had is listed in missing.txt, with the cause.
package support

import (
	"context"
	"errors"
	"fmt"
	"io"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/configchange"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/inspect"
	"github.com/keelson-os/keelson/cli/members"
	"github.com/keelson-os/keelson/cli/nodelogs"
	"github.com/keelson-os/keelson/cli/nodestatus"
	"github.com/keelson-os/keelson/cli/servicelist"
	"github.com/keelson-os/keelson/cli/state"
)

// Write writes a gzipped tar archive about the cluster and the given nodes. The version is the CLI's.
func Write(ctx context.Context, cluster conn.Cluster, nodes []state.Node, version string, out io.Writer) error {
	a := newArchive(out)
	a.addFile("version", fmt.Appendln(nil, "keelson-support 1, by keelson", version))
	addCluster(ctx, a, cluster)
	for _, node := range nodes {
		cluster.UI.Progress("Collecting from " + node.Name)
		err := cluster.On(ctx, node, func(ctx context.Context, s *conn.Session) error {
			addNode(ctx, a, s)
			return nil
		})
		if err != nil {
			a.noteMissing(err)
		}
	}
	if a.missing.Len() > 0 {
		cluster.UI.Progress("Some of it could not be collected; missing.txt says what and why.")
	}
	if err := a.Close(); err != nil {
		return err
	}
	return ctx.Err()
}

func addCluster(ctx context.Context, a *archive, cluster conn.Cluster) {
	addRows(ctx, a, "status", func(ctx context.Context) ([]nodestatus.Row, error) {
		return nodestatus.List(ctx, cluster)
	})
	addRows(ctx, a, "nodes", func(ctx context.Context) ([]members.Member, error) {
		return members.List(ctx, cluster)
	})
	addRows(ctx, a, "history", func(ctx context.Context) ([]configchange.Revision, error) {
		return configchange.History(ctx, cluster.Whole())
	})
	a.collect(ctx, "config.yaml", func(ctx context.Context, out io.Writer) error {
		return writeConfig(ctx, cluster.Whole(), out)
	})
}

func writeConfig(ctx context.Context, cluster conn.Cluster, out io.Writer) error {
	reply, err := configchange.Get(ctx, cluster, 0)
	if err != nil {
		return err
	}
	file, err := configchange.Parse(reply)
	if err != nil { // which is not passed on, since it may quote a secret
		return errors.New("this CLI cannot read it; use that of the cluster's release")
	}
	text, err := file.Redacted().YAML()
	if err != nil {
		return err
	}
	_, err = out.Write(text)
	return err
}

func addNode(ctx context.Context, a *archive, s *conn.Session) {
	dir := SafeName(s.Node.Name) + "/"
	services := addRows(ctx, a, dir+"services", func(ctx context.Context) ([]servicelist.Service, error) {
		return servicelist.Of(ctx, s)
	})
	for _, view := range inspect.Views() {
		if !view.TakesPath() {
			addRows(ctx, a, dir+view.Name(), func(ctx context.Context) ([]inspect.Row, error) {
				return view.Of(ctx, s, "")
			})
		}
	}
	a.collect(ctx, dir+"metrics.txt", func(ctx context.Context, out io.Writer) error {
		return inspect.CopyMetrics(ctx, out, s)
	})
	addLogs(ctx, a, s, dir, "init")
	for _, service := range services {
		addLogs(ctx, a, s, dir, service.Name)
	}
}

func addLogs(ctx context.Context, a *archive, s *conn.Session, dir, name string) {
	file := SafeName(name) + ".log"
	a.collect(ctx, dir+"logs/"+file, func(ctx context.Context, out io.Writer) error {
		return nodelogs.Copy(ctx, out, s, &nodev1.LogsRequest{Service: name})
	})
	a.collect(ctx, dir+"previous-boot/"+file, func(ctx context.Context, out io.Writer) error {
		_ = nodelogs.Copy(ctx, out, s, &nodev1.LogsRequest{Service: name, PreviousBoot: true}) // there may be none
		return nil
	})
}
