package nodeapi

import (
	"fmt"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/kernel/watchdog"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/backupcopies"
	"github.com/keelson-os/keelson/services/cluster/configrepair"
	"github.com/keelson-os/keelson/services/cluster/etcd/maintenance"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/crashes"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/logforward"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/services/node/trim"
	"github.com/keelson-os/keelson/services/node/update"
	"github.com/keelson-os/keelson/storage/keyring"
)

// The functions of this file decide what the status warns of. They read nothing themselves.

// warning returns a list of one.
func warning(code reason.Code, format string, args ...any) []condition {
	return []condition{{code: code, message: fmt.Sprintf(format, args...)}}
}

// remark turns what a running service says about itself into a warning. One that does not run is a problem instead.
func remark(all []graph.Status, name string, code reason.Code) []condition {
	service, _ := graph.Find(all, name)
	if service.State != graph.Running || service.Detail == "" {
		return nil
	}
	return []condition{{code: code, message: service.Detail, service: name}}
}

func serviceWarnings(all []graph.Status) []condition {
	return slices.Concat(
		remark(all, logforward.Name, reason.LogsNotForwarded),
		remark(all, backup.Name, reason.BackupsFailing),
		remark(all, backupcopies.Name, reason.BackupNotCopied),
		remark(all, maintenance.Name, reason.EtcdNearQuota),
		remark(all, configrepair.Name, reason.StateFileRefetched),
		remark(all, watchdog.Name, reason.WatchdogNotAsConfigured),
		remark(all, trim.Name, reason.TrimFailed),
	)
}

func diskWarnings(all []graph.Status) []condition {
	return slices.Concat(
		remark(all, nodeconfig.DisksService, reason.FurtherDiskWarning),
		remark(all, nodeconfig.EtcdDiskService, reason.FurtherDiskWarning),
	)
}

// crashWarnings also tells of a crash while its service waits for the state partition. The kernel's last words may
// hold secrets, which scrub takes out.
func crashWarnings(all []graph.Status, scrub func(string) string) []condition {
	service, _ := graph.Find(all, crashes.Name)
	if service.Detail == "" {
		return nil
	}
	return []condition{{code: reason.RecentCrash, message: scrub(service.Detail), service: crashes.Name}}
}

func imageWarnings(messages []string) []condition {
	var found []condition
	for _, message := range messages {
		found = append(found, condition{code: reason.ImportedImagesLost, message: message})
	}
	return found
}

func clockWarnings(whyUnsynchronised string) []condition {
	if whyUnsynchronised == "" {
		return nil
	}
	return warning(reason.ClockUnsynchronised, "the clock may be wrong: %s", whyUnsynchronised)
}

func filesystemWarnings(path string, usage *nodev1.Mount, hasErrors bool) []condition {
	var found []condition
	if usage.GetFreeBytes() < usage.GetSizeBytes()/10 {
		found = warning(reason.FilesystemNearlyFull, "%s is over 90%% full", path)
	}
	if usage.GetReadOnly() || hasErrors {
		const format = `%s has had an error; "keelson reboot --force" has it checked`
		found = append(found, warning(reason.FilesystemHadError, format, path)...)
	}
	return found
}

// roomWarnings says how to make room on the state partition, once less than a quarter of it is free. Only then does
// it call staleBackups, which reads files.
func roomWarnings(state *nodev1.Mount, staleBackups func() string) []condition {
	if state.GetFreeBytes() >= state.GetSizeBytes()/4 {
		return nil
	}
	stale := staleBackups()
	if stale == "" {
		return nil
	}
	freeMiB := state.GetFreeBytes() >> 20
	return warning(reason.StaleBackupsTakeRoom, "%s has only %d MiB free: %s", layout.State, freeMiB, stale)
}

// stateFileWarnings tells of the damage to the state partition that no service reports as its trouble.
func stateFileWarnings(view membership.View, secretsMissing bool) []condition {
	var found []condition
	if view.ListWasMissing && view.Revision != 0 {
		const format = "%s was missing, and has been fetched again; check the disk"
		found = warning(reason.StateFileRefetched, format, layout.MemberList)
	}
	// A voter must have had the secrets, since it could not have got its vote without them.
	self := view.Members[view.Self]
	if secretsMissing && self != nil && self.Voter && !view.Removed {
		missing := identity.MissingFile(layout.ControllerSecrets)
		found = append(found, condition{code: reason.Of(missing), message: missing.Error()})
	}
	return found
}

// controllerWarnings is silent on a node that the cluster refuses, which no controller would talk to.
func controllerWarnings(view membership.View) []condition {
	if view.Refused() != nil {
		return nil
	}
	var found []condition
	for _, m := range view.Where((*membership.Member).InEtcd) {
		if !view.Reaches(m.Name) {
			message := "the controller " + m.Name + " is disconnected"
			found = append(found, condition{code: reason.ControllerDisconnected, message: message})
		}
	}
	return found
}

func rotationWarnings(rotation *nodev1.Rotation) []condition {
	switch {
	case len(rotation.GetHeldUpBy()) > 0:
		away := strings.Join(rotation.GetHeldUpBy(), ", ")
		return warning(reason.RotationHeldUp, "the rotation is held up by %.500s: bring it back, or remove it", away)
	case rotation.GetStage() != "" && rotation.GetDetail() != "":
		return warning(reason.RotationUnderWay, "a rotation is at %s: %s", rotation.GetStage(), rotation.GetDetail())
	default:
		return nil
	}
}

func caWarnings(expires, now time.Time) []condition {
	if expires.Sub(now) >= pki.MinLifeLeft {
		return nil
	}
	const format = `the Kubernetes CA expires at %s; replace it with "keelson certs rotate kubernetes"`
	return warning(reason.KubernetesCAExpiring, format, expires.Format(time.RFC3339))
}

func protectionWarnings(keys keyring.Status) []condition {
	if keys.WarningCode() == "" {
		return nil
	}
	return []condition{{code: keys.WarningCode(), message: keys.Warning()}}
}

// imageKeyWarnings takes the names of the firmware's variables that hold a replaced image key.
func imageKeyWarnings(variables []string, cutShort bool) []condition {
	const (
		code   = reason.ImageKeyRotationUnfinished
		remedy = `run "keelson keys rotate image"`
	)
	switch {
	case len(variables) > 0:
		names := strings.Join(variables, ", ")
		return warning(code, "the firmware still has a former image key in %s; %s", names, remedy)
	case cutShort:
		return warning(code, "the image key's rotation was cut short; %s", remedy)
	default:
		return nil
	}
}

func trialWarnings(state update.State) []condition {
	if state.OnTrial {
		const format = "%s is on trial; a restart now goes back to %s"
		return warning(reason.VersionOnTrial, format, state.Trial.Version, state.Idle.Version)
	}
	if failure := trialFailure(state); failure != "" {
		return []condition{{code: reason.VersionNotKept, message: failure}}
	}
	return nil
}

// trialFailure says why the last trial ended on the old version, or is "".
func trialFailure(state update.State) string {
	if state.OnTrial || state.Trial.Cause == "" {
		return ""
	}
	return fmt.Sprintf("%s was tried and not kept: %s", state.Trial.Version, state.Trial.Cause)
}
