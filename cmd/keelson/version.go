package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	kubernetes "k8s.io/component-base/version"
)

type versionRow struct {
	// Of is "client", or a node's name.
	Of                string `json:"of"`
	Version           string `json:"version"`
	KubernetesVersion string `json:"kubernetesVersion"`
}

func (r versionRow) cells() []string { return []string{r.Of, r.Version, r.KubernetesVersion} }

func (c *cli) version() *cobra.Command {
	return report(
		"version",
		"Show this command's version, and that of each node that answers",
		"OF VERSION KUBERNETES",
		func(ctx context.Context, _ []string) ([]versionRow, error) {
			rows := []versionRow{{"client", version, kubernetes.Get().GitVersion}}
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			nodes, err := c.targets(ctx)
			if err != nil && c.node != "" {
				return rows, err
			}
			for i, answer := range c.askAll(ctx, nodes) {
				if answer.err != nil {
					progress(nodes[i].Name + ": " + answer.err.Error())
				} else {
					rows = append(
						rows,
						versionRow{nodes[i].Name, answer.status.GetVersion(), answer.status.GetKubernetesVersion()},
					)
				}
			}
			return rows, nil
		},
	)
}
