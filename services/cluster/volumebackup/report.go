package volumebackup

import (
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/storage/backupset"
)

// A Report says how the scheduled backups of volumes stand.
type Report struct {
	// Missing are the volumes that the newest backup should hold and does not. Each one's Error says why.
	Missing []backupset.Volume
	// Pending are the volumes that have come since the newest backup. They have none yet, but nothing has failed.
	Pending []backupset.Volume
	// Reason is that of Missing: [reason.BackupPartial], or [reason.VolumesNotBackedUp] if no backup gets volumes.
	Reason reason.Code
	// Backup is the name of the newest backup whose volumes have been tried, if any.
	Backup string
	// Whole is when the newest backup that lacks no volume was taken. It is zero if none is known.
	Whole time.Time
	// Err is what has kept the last round from storing the list of volumes, or from deleting old backups.
	Err error
	// Mistakes has a sentence for each annotation of a claim that is ignored.
	Mistakes []string
}

// A lead is what a controller has learnt since it began to lead etcd.
type lead struct {
	found inventory
	last  outcome
}

// Report returns nil on a controller that does not lead etcd. It waits for nothing.
func (b *Backups) Report() *Report {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lead == nil {
		return nil
	}
	return b.lead.report(b.settings)
}

// whyUnscheduled says why scheduled backups hold no volumes, or is "".
func whyUnscheduled(settings config.Backups) string {
	switch {
	case settings.Off:
		return "scheduled backups are off"
	case settings.S3 == nil:
		return "the configuration names no bucket"
	default:
		return ""
	}
}

// report leaves out volumes whose claims have since been deleted or have opted out.
func (l *lead) report(settings config.Backups) *Report {
	r := &Report{
		Reason:   reason.BackupPartial,
		Backup:   l.last.backup,
		Whole:    l.last.whole,
		Err:      l.last.err,
		Mistakes: l.found.mistakes,
	}
	unscheduled := whyUnscheduled(settings)
	if unscheduled != "" {
		r.Reason = reason.VolumesNotBackedUp
	}
	for _, v := range l.found.volumes {
		why := l.last.missing[v.Name]
		if unscheduled != "" {
			why = unscheduled
		}
		if why != "" {
			r.Missing = append(r.Missing, v.failed(why))
		} else if l.last.backup != "" && !l.last.held[v.Name] {
			r.Pending = append(r.Pending, v.failed("it is newer than the last backup, and goes into the next"))
		}
	}
	return r
}
