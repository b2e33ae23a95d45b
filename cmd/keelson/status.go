package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	kubernetes "k8s.io/component-base/version"
)

type statusRow struct {
	Name string `json:"name"`
	// State is ready, not-ready or unreachable.
	State             string    `json:"state"`
	Roles             []string  `json:"roles"`
	Addresses         []string  `json:"addresses"`
	Version           string    `json:"version"`
	KubernetesVersion string    `json:"kubernetesVersion"`
	MachineID         string    `json:"machineID"`
	BootID            string    `json:"bootID"`
	UptimeSeconds     int64     `json:"uptimeSeconds"`
	Time              time.Time `json:"time,omitzero"`
	Problems          []string  `json:"problems"`
	Warnings          []string  `json:"warnings"`
}

func (r statusRow) cells() []string {
	if r.BootID == "" {
		return []string{r.Name, r.State}
	}
	return []string{r.Name, r.State, cmp.Or(strings.Join(r.Roles, ","), "-"), strings.Join(r.Addresses, ","), r.Version, r.KubernetesVersion, brief(time.Duration(r.UptimeSeconds) * time.Second)}
}

func (r statusRow) notes() (notes []string) {
	for _, problem := range r.Problems {
		notes = append(notes, r.Name+": problem: "+problem)
	}
	for _, warning := range r.Warnings {
		notes = append(notes, r.Name+": warning: "+warning)
	}
	return notes
}

func (c *cli) status() *cobra.Command {
	return report("status", "Show each node, and what is wrong with it", "NODE STATE ROLES ADDRESSES VERSION KUBERNETES UPTIME", func(ctx context.Context, _ []string) (rows []statusRow, err error) {
		nodes, err := c.targets(ctx)
		for i, answer := range c.askAll(ctx, nodes) {
			node, s, failure := nodes[i], answer.status, answer.err
			row := statusRow{
				Name: node.Name, State: "not-ready", Roles: orEmpty(s.GetRoles()), Addresses: orEmpty(s.GetAddresses()),
				Version: s.GetVersion(), KubernetesVersion: s.GetKubernetesVersion(), MachineID: s.GetMachineId(), BootID: s.GetBootId(),
				UptimeSeconds: s.GetUptime().GetSeconds(), Problems: orEmpty(s.GetProblems()), Warnings: orEmpty(s.GetWarnings()),
			}
			if failure != nil {
				row.State, row.Problems = "unreachable", []string{failure.Error()}
				err = errors.Join(err, fmt.Errorf("%s is unreachable", node.Name))
			} else if row.Time = s.GetTime().AsTime(); s.GetReady() {
				row.State = "ready"
			}
			rows = append(rows, row)
		}
		return rows, err
	})
}

type versionRow struct {
	// Of is "client", or a node's name.
	Of                string `json:"of"`
	Version           string `json:"version"`
	KubernetesVersion string `json:"kubernetesVersion"`
}

func (r versionRow) cells() []string { return []string{r.Of, r.Version, r.KubernetesVersion} }

func (c *cli) version() *cobra.Command {
	return report("version", "Show this command's version, and that of each node that answers", "OF VERSION KUBERNETES", func(ctx context.Context, _ []string) ([]versionRow, error) {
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
				rows = append(rows, versionRow{nodes[i].Name, answer.status.GetVersion(), answer.status.GetKubernetesVersion()})
			}
		}
		return rows, nil
	})
}
