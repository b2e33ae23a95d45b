package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

type statusRow struct {
	Name string `json:"name"`
	// State is ready, not-ready, unreachable, or refused if the node does not let this user in.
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
	// Advice has what to do about each problem.
	Advice   []string `json:"advice"`
	Warnings []string `json:"warnings"`
	// NotInForce is what a node in namespaces lacks.
	NotInForce []string `json:"notInForce"`
	// Etcd is leader, follower, down or empty.
	Etcd                 string       `json:"etcd"`
	Revision             int64        `json:"revision"`
	CertificatesExpire   time.Time    `json:"certificatesExpire,omitzero"`
	ClockSynchronised    bool         `json:"clockSynchronised"`
	Load                 float64      `json:"load"`
	MemoryBytes          int64        `json:"memoryBytes"`
	AvailableMemoryBytes int64        `json:"availableMemoryBytes"`
	Filesystems          []filesystem `json:"filesystems"`
	// Addons are told by one controller.
	Addons []addon `json:"addons"`
	// Sealed says that a TPM holds the disks' passphrase, and Locked that it withholds it.
	Sealed     bool `json:"sealed"`
	SecureBoot bool `json:"secureBoot"`
	Locked     bool `json:"locked"`
	// OnTrial says that Version has not been kept yet. PreviousVersion is where a rollback would go.
	OnTrial         bool   `json:"onTrial"`
	PreviousVersion string `json:"previousVersion"`
	UpdateFailure   string `json:"updateFailure"`
}

type filesystem struct {
	Path      string `json:"path"`
	SizeBytes int64  `json:"sizeBytes"`
	FreeBytes int64  `json:"freeBytes"`
}

type addon struct {
	Name string `json:"name"`
	// State is applied, waiting or failed.
	State  string `json:"state"`
	Detail string `json:"detail"`
}

func newStatusRow(name string, s *nodev1.StatusResponse, failure error) statusRow {
	row := statusRow{
		Name:              name,
		State:             "not-ready",
		Roles:             orEmpty(s.GetRoles()),
		Addresses:         orEmpty(s.GetAddresses()),
		Version:           s.GetVersion(),
		KubernetesVersion: s.GetKubernetesVersion(),
		MachineID:         s.GetMachineId(),
		BootID:            s.GetBootId(),
		UptimeSeconds: s.GetUptime().
			GetSeconds(),
		Problems:             orEmpty(s.GetProblems()),
		Advice:               orEmpty(s.GetAdvice()),
		Warnings:             orEmpty(s.GetWarnings()),
		NotInForce:           orEmpty(s.GetNotInForce()),
		Etcd:                 s.GetEtcd(),
		Revision:             s.GetRevision(),
		ClockSynchronised:    s.GetClockSynchronised(),
		Load:                 s.GetLoad(),
		MemoryBytes:          s.GetMemoryBytes(),
		AvailableMemoryBytes: s.GetAvailableMemoryBytes(),
		Filesystems:          []filesystem{},
		Addons:               []addon{},
		Sealed: s.GetProtection().
			GetSealed(),
		SecureBoot:    s.GetProtection().GetSecureBoot(),
		Locked:        s.GetProtection().GetLocked(),
		OnTrial:       s.GetSlots().GetOnTrial(),
		UpdateFailure: s.GetSlots().GetFailure(),
	}
	if s.GetSlots().GetIdleRanBefore() {
		row.PreviousVersion = s.GetSlots().GetIdle().GetVersion()
	}
	if failure != nil {
		state, problem, advice := explainSilence(failure)
		row.State, row.Problems, row.Advice = state, []string{problem}, []string{advice}
	} else if row.Time = s.GetTime().AsTime(); s.GetReady() {
		row.State = "ready"
	}
	if s.GetCertificatesExpire() != nil {
		row.CertificatesExpire = s.GetCertificatesExpire().AsTime()
	}
	for _, m := range s.GetFilesystems() {
		row.Filesystems = append(row.Filesystems, filesystem{m.GetPath(), m.GetSizeBytes(), m.GetFreeBytes()})
	}
	for _, a := range s.GetAddons() {
		row.Addons = append(row.Addons, addon{a.GetName(), a.GetState(), a.GetDetail()})
	}
	return row
}

// explainSilence tells a node that cannot be reached from one that answers, and turns this user away.
func explainSilence(failure error) (state, problem, advice string) {
	if reason, ok := errors.AsType[revokedError](failure); ok {
		return "refused", string(reason.denial), revokedAdvice
	}
	if errors.Is(failure, errUnknownKey) || denied(failure) {
		return "refused", failure.Error(), `send an admin what "keelson users key" prints`
	}
	return "unreachable", failure.Error(), "check its power and its network; its console says how it is"
}

func (r statusRow) cells() []string {
	if r.BootID == "" {
		return []string{r.Name, r.State}
	}
	var used []string
	for _, f := range r.Filesystems {
		used = append(used, fmt.Sprintf("%d%%", 100-100*f.FreeBytes/max(f.SizeBytes, 1)))
	}
	certificates := "-"
	if !r.CertificatesExpire.IsZero() {
		certificates = brief(r.CertificatesExpire.Sub(r.Time))
	}
	return []string{
		r.Name,
		r.State,
		orDash(strings.Join(r.Roles, ",")),
		orDash(strings.Join(r.Addresses, ",")),
		r.Version,
		r.KubernetesVersion,
		brief(time.Duration(r.UptimeSeconds) * time.Second),
		orDash(
			r.Etcd,
		),
		certificates,
		orDash(strings.Join(used, ",")),
		map[bool]string{true: "synced", false: "unsure"}[r.ClockSynchronised],
		fmt.Sprint(r.Revision),
	}
}

func (r statusRow) notes() (notes []string) {
	for i, problem := range r.Problems {
		if notes = append(notes, r.Name+": problem: "+problem); i < len(r.Advice) {
			notes = append(notes, "  to do: "+r.Advice[i])
		}
	}
	for _, warning := range r.Warnings {
		notes = append(notes, r.Name+": warning: "+warning)
	}
	if len(r.NotInForce) > 0 {
		notes = append(notes, r.Name+": in namespaces, so not in force: "+strings.Join(r.NotInForce, ", "))
	}
	for _, a := range r.Addons {
		notes = append(notes, strings.TrimSuffix("add-on "+a.Name+": "+a.State+": "+a.Detail, ": "))
	}
	return notes
}

func (c *cli) listStatus(ctx context.Context, _ []string) (rows []statusRow, err error) {
	if c.stray.address != "" {
		err := c.onStray(ctx, func(_ context.Context, s *session) error {
			rows = append(rows, newStatusRow(s.node.Name, s.status, nil))
			return nil
		})
		return rows, err
	}
	nodes, err := c.targets(ctx)
	if len(nodes) == 0 {
		return nil, err
	}
	var errs []error
	for i, answer := range c.askAll(ctx, nodes) {
		row := newStatusRow(nodes[i].Name, answer.status, answer.err)
		rows = append(rows, row)
		switch row.State {
		case "refused":
			errs = append(errs, named(row.Name, answer.err))
		case "unreachable":
			errs = append(errs, fmt.Errorf("%s is unreachable", row.Name))
		}
	}
	return rows, errors.Join(errs...)
}

func (c *cli) status() *cobra.Command {
	return report(
		"status",
		"Show each node, what is wrong with it, and what to do",
		"NODE STATE ROLES ADDRESSES VERSION KUBERNETES UPTIME ETCD CERTS DISKS CLOCK CONFIG",
		c.listStatus,
	)
}
