package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	kubernetes "k8s.io/component-base/version"

	"github.com/keelson-os/keelson/cli/conn"
)

// versionTimeout is short, since the command's own version needs no node.
const versionTimeout = 5 * time.Second

type versionRow struct {
	// Of is "client", or a node's name.
	Of                string `json:"of"`
	Version           string `json:"version"`
	KubernetesVersion string `json:"kubernetesVersion"`
}

func (r versionRow) Cells() []string { return []string{r.Of, r.Version, r.KubernetesVersion} }

func versionCommand(g *globals) *cobra.Command {
	return newTable(tableSpec[versionRow]{
		Use:      "version",
		Short:    "Show this command's version, and that of each node that answers",
		Examples: []string{"keelson version"},
		Header:   "OF VERSION KUBERNETES",
		Rows:     func(ctx context.Context, _ []string) ([]versionRow, error) { return listVersions(ctx, g.conn()) },
	})
}

// listVersions fails only if the node of --node cannot be found.
func listVersions(ctx context.Context, cluster conn.Cluster) ([]versionRow, error) {
	rows := []versionRow{{Of: "client", Version: version, KubernetesVersion: kubernetes.Get().GitVersion}}
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	nodes, err := cluster.Targets(ctx)
	if err != nil && cluster.Node != "" {
		return rows, err
	}
	for _, answer := range cluster.StatusOfAll(ctx, nodes) {
		if answer.Err != nil {
			cluster.UI.Progress(answer.Node.Name + ": " + answer.Err.Error())
			continue
		}
		rows = append(rows, versionRow{
			Of:                answer.Node.Name,
			Version:           answer.Status.GetVersion(),
			KubernetesVersion: answer.Status.GetKubernetesVersion(),
		})
	}
	return rows, nil
}
