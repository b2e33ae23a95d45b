// Package nodestatus turns what nodes say of themselves into the rows of "keelson status".
package nodestatus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
)

// The states of a node.
const (
	Ready       = "ready"
	NotReady    = "not-ready"
	Unreachable = "unreachable"
	// Refused says that the node answers, and does not let this user in.
	Refused = "refused"
)

// A Row is the status of one node.
type Row struct {
	Name              string    `json:"name"`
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
	// ProblemDetails and WarningDetails are Problems and Warnings, in the same order, with their reason codes.
	ProblemDetails []Condition `json:"problemDetails"`
	WarningDetails []Condition `json:"warningDetails"`
	// VolumesWithoutBackup are those that the newest scheduled backup lacks. Only etcd's leader reports them.
	VolumesWithoutBackup []MissingVolume `json:"volumesWithoutBackup"`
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
	Filesystems          []Filesystem `json:"filesystems"`
	// Addons are reported by only one of the controllers.
	Addons []Addon `json:"addons"`
	// Sealed says that a TPM holds the disks' passphrase, and Locked that it withholds it.
	Sealed     bool `json:"sealed"`
	SecureBoot bool `json:"secureBoot"`
	Locked     bool `json:"locked"`
	// OnTrial says that Version has not been kept yet. PreviousVersion is where a rollback would go.
	OnTrial         bool   `json:"onTrial"`
	PreviousVersion string `json:"previousVersion"`
	UpdateFailure   string `json:"updateFailure"`
	// KernelArguments are those that were added to the running boot file, module parameters included.
	KernelArguments []string `json:"kernelArguments"`
	BootLoader      string   `json:"bootLoader"`
	// Platform is nil on bare metal.
	Platform *Platform `json:"platform,omitempty"`
}

// A Condition is a problem or a warning. From a node of the first release it has no reason and no service.
type Condition struct {
	Reason  reason.Code `json:"reason"`
	Message string      `json:"message"`
	Service string      `json:"service"`
	Advice  string      `json:"advice"`
}

// A Filesystem is one that a node has mounted.
type Filesystem struct {
	Path      string `json:"path"`
	SizeBytes int64  `json:"sizeBytes"`
	FreeBytes int64  `json:"freeBytes"`
}

// An Addon is one of the configuration's add-ons.
type Addon struct {
	Name string `json:"name"`
	// State is applied, waiting or failed.
	State  string `json:"state"`
	Detail string `json:"detail"`
}

// List returns a row for the chosen node, or else for every node. It also fails if one of them gives no status.
func List(ctx context.Context, cluster conn.Cluster) ([]Row, error) {
	var rows []Row
	if cluster.Stray.Address != "" {
		err := cluster.OnStray(ctx, func(_ context.Context, s *conn.Session) error {
			rows = []Row{Of(s.Node.Name, s.LastStatus)}
			return nil
		})
		return rows, err
	}
	nodes, err := cluster.Targets(ctx)
	if len(nodes) == 0 { // a revoked user gets an error too, which each row repeats
		return nil, err
	}
	var errs []error
	for _, answer := range cluster.StatusOfAll(ctx, nodes) {
		name := answer.Node.Name
		if answer.Err == nil {
			rows = append(rows, Of(name, answer.Status))
			continue
		}
		row := OfFailure(name, answer.Err)
		rows = append(rows, row)
		if row.State == Refused {
			errs = append(errs, conn.Named(name, answer.Err))
		} else {
			errs = append(errs, reason.NodeUnreachable.New(name+" is unreachable"))
		}
	}
	return rows, errors.Join(errs...)
}

// A MissingVolume is a local volume that a backup lacks.
type MissingVolume struct {
	Claim  string `json:"claim"`
	Volume string `json:"volume"`
	Node   string `json:"node"`
	Error  string `json:"error"`
}

func missingVolumes(volumes []*nodev1.BackupVolume) []MissingVolume {
	rows := make([]MissingVolume, len(volumes))
	for i, v := range volumes {
		rows[i] = MissingVolume{Claim: v.GetClaim(), Volume: v.GetName(), Node: v.GetNode(), Error: v.GetError()}
	}
	return rows
}

// Of returns the row of a node that has answered.
func Of(name string, s *nodev1.StatusResponse) Row {
	row := Row{
		Name:                 name,
		State:                NotReady,
		Roles:                ui.OrEmpty(s.GetRoles()),
		Addresses:            ui.OrEmpty(s.GetAddresses()),
		Version:              s.GetVersion(),
		KubernetesVersion:    s.GetKubernetesVersion(),
		MachineID:            s.GetMachineId(),
		BootID:               s.GetBootId(),
		UptimeSeconds:        s.GetUptime().GetSeconds(),
		Time:                 s.GetTime().AsTime(),
		Problems:             ui.OrEmpty(s.GetProblems()),
		Advice:               ui.OrEmpty(s.GetAdvice()),
		Warnings:             ui.OrEmpty(s.GetWarnings()),
		ProblemDetails:       conditions(s.GetProblems(), s.GetAdvice(), s.GetProblemDetails()),
		WarningDetails:       conditions(s.GetWarnings(), nil, s.GetWarningDetails()),
		VolumesWithoutBackup: missingVolumes(s.GetVolumesWithoutBackup()),
		NotInForce:           ui.OrEmpty(s.GetNotInForce()),
		Etcd:                 s.GetEtcd(),
		Revision:             s.GetRevision(),
		ClockSynchronised:    s.GetClockSynchronised(),
		Load:                 s.GetLoad(),
		MemoryBytes:          s.GetMemoryBytes(),
		AvailableMemoryBytes: s.GetAvailableMemoryBytes(),
		Filesystems:          []Filesystem{},
		Addons:               []Addon{},
		Sealed:               s.GetProtection().GetSealed(),
		SecureBoot:           s.GetProtection().GetSecureBoot(),
		Locked:               s.GetProtection().GetLocked(),
		OnTrial:              s.GetSlots().GetOnTrial(),
		UpdateFailure:        s.GetSlots().GetFailure(),
		KernelArguments:      ui.OrEmpty(s.GetSlots().GetRunning().GetKernelArguments()),
		BootLoader:           s.GetSlots().GetLoader(),
		Platform:             platformOf(s.GetPlatform()),
	}
	if s.GetReady() {
		row.State = Ready
	}
	if s.GetSlots().GetIdleRanBefore() {
		row.PreviousVersion = s.GetSlots().GetIdle().GetVersion()
	}
	if s.GetCertificatesExpire() != nil {
		row.CertificatesExpire = s.GetCertificatesExpire().AsTime()
	}
	for _, f := range s.GetFilesystems() {
		filesystem := Filesystem{Path: f.GetPath(), SizeBytes: f.GetSizeBytes(), FreeBytes: f.GetFreeBytes()}
		row.Filesystems = append(row.Filesystems, filesystem)
	}
	for _, a := range s.GetAddons() {
		row.Addons = append(row.Addons, Addon{Name: a.GetName(), State: a.GetState(), Detail: a.GetDetail()})
	}
	return row
}

// conditions goes by the messages, since a node of the first release sends no details.
func conditions(messages, advice []string, details []*nodev1.Condition) []Condition {
	all := []Condition{}
	for i, message := range messages {
		c := Condition{Message: message}
		if i < len(advice) {
			c.Advice = advice[i]
		}
		if i < len(details) {
			c.Reason = reason.Code(details[i].GetReason())
			c.Service = details[i].GetService()
			c.Advice = details[i].GetAdvice()
		}
		all = append(all, c)
	}
	return all
}

// OfFailure returns the row of a node that has given no status.
func OfFailure(name string, failure error) Row {
	row := Of(name, nil)
	row.Time = time.Time{}
	problem := Condition{Reason: cmp.Or(reason.Of(failure), reason.NodeUnreachable), Message: failure.Error()}
	revoked, isRevoked := errors.AsType[conn.RevokedError](failure)
	switch {
	case isRevoked:
		row.State = Refused
		problem.Message, problem.Advice = revoked.Message, conn.RevokedAdvice
	case errors.Is(failure, conn.ErrUnknownKey) || conn.IsDenied(failure):
		row.State = Refused
		problem.Advice = `send an admin what "keelson users key" prints`
	default:
		row.State = Unreachable
		entry, _ := reason.Lookup(reason.NodeUnreachable) // it is this release's own code
		problem.Advice = entry.Advice
	}
	row.Problems = []string{problem.Message}
	row.Advice = []string{problem.Advice}
	row.ProblemDetails = []Condition{problem}
	return row
}

// Answered reports whether the row has more than a name, a state and a problem.
func (r Row) Answered() bool { return r.BootID != "" }

// Uptime is the time since the node booted.
func (r Row) Uptime() time.Duration { return time.Duration(r.UptimeSeconds) * time.Second }

// Header names the columns of a [Row].
const Header = "NODE STATE ROLES ADDRESSES VERSION KUBERNETES UPTIME ETCD CERTS DISKS CLOCK CONFIG"

// Cells returns the row's columns.
func (r Row) Cells() []string {
	if !r.Answered() {
		return []string{r.Name, r.State}
	}
	var used []string
	for _, f := range r.Filesystems {
		used = append(used, fmt.Sprintf("%d%%", 100-100*f.FreeBytes/max(f.SizeBytes, 1)))
	}
	certificates := "-"
	if !r.CertificatesExpire.IsZero() {
		certificates = ui.Duration(r.CertificatesExpire.Sub(r.Time))
	}
	clock := "unsure"
	if r.ClockSynchronised {
		clock = "synced"
	}
	return []string{
		r.Name,
		r.State,
		ui.OrDash(strings.Join(r.Roles, ",")),
		ui.OrDash(strings.Join(r.Addresses, ",")),
		r.Version,
		r.KubernetesVersion,
		ui.Duration(r.Uptime()),
		ui.OrDash(r.Etcd),
		certificates,
		ui.OrDash(strings.Join(used, ",")),
		clock,
		strconv.FormatInt(r.Revision, 10),
	}
}

// Notes returns the lines for below the table.
func (r Row) Notes() []string {
	var notes []string
	for _, problem := range r.ProblemDetails {
		notes = append(notes, problem.lines(r.Name+": problem: ")...)
	}
	for _, warning := range r.WarningDetails {
		notes = append(notes, warning.lines(r.Name+": warning: ")...)
	}
	if r.Platform != nil {
		notes = append(notes, r.Name+": "+r.Platform.String())
	}
	if len(r.NotInForce) > 0 {
		notes = append(notes, r.Name+": in namespaces, so not in force: "+strings.Join(r.NotInForce, ", "))
	}
	for _, a := range r.Addons {
		notes = append(notes, strings.TrimSuffix("add-on "+a.Name+": "+a.State+": "+a.Detail, ": "))
	}
	return notes
}

func (c Condition) lines(prefix string) []string {
	lines := []string{prefix + c.Message}
	if c.Advice != "" {
		lines = append(lines, "  to do: "+c.Advice)
	}
	if c.Reason != "" {
		lines = append(lines, "  reason: "+string(c.Reason))
	}
	return lines
}
