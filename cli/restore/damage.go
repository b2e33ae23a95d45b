package restore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/cli/backups"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/cli/volumerestore"
)

// progressEvery is how often a long check says how far it is.
const progressEvery = 5 * time.Second

// checkFile compares each pack of a file with its hash, and counts a volume that has a bad one as lacking. A bucket's
// packs would have to be downloaded twice, so those are checked only as they are restored.
func (d *data) checkFile(ctx context.Context, opened *backups.Opened, u ui.UI) error {
	if opened.InBucket() {
		return nil
	}
	last := time.Now()
	for _, v := range d.Volumes {
		if !v.Captured() {
			continue
		}
		var done int64
		err := opened.ReadPacks(ctx, v, func(_ string, pack []byte) error {
			done += int64(len(pack))
			if time.Since(last) >= progressEvery {
				last = time.Now()
				u.Progress(fmt.Sprintf("%s: checking its data: %s of %s", v, ui.Size(done), ui.Size(v.PackBytes())))
			}
			return nil
		})
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			d.Lacks[v.Name], d.damaged = err.Error(), append(d.damaged, v.Name)
		}
	}
	return nil
}

// withAdviceOnFailures sends the user to another backup for the volumes that this one can never yield.
func (r restore) withAdviceOnFailures(err error, rows []volumerestore.Row) error {
	var damaged, others bool
	for _, row := range rows {
		if row.Result == volumerestore.Failed {
			isDamaged := slices.Contains(r.data.damaged, row.Volume)
			damaged, others = damaged || isDamaged, others || !isDamaged
		}
	}
	if others || !damaged {
		err = r.withAdviceOnVolumes(err)
	}
	if err == nil || !damaged {
		return err
	}
	return fmt.Errorf("%w\nthe cluster's state is restored, but the file is damaged; "+
		`"keelson volumes restore --all --from BACKUP" takes the rest from another copy or another backup`, err)
}
