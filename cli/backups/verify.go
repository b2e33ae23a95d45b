package backups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/printable"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/storage/backupset"
	"github.com/keelson-os/keelson/storage/bucket"
	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/packs"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

// VerifiedHeader names the cells of a [Verified].
const VerifiedHeader = "CLAIM VOLUME NODE FILES SIZE RESULT"

// A Result says what became of a volume when its backup was verified.
type Result string

// A volume is Sound if all of it has been read, and Failed if it could not be. One that is NotCaptured or OptedOut is
// not in the backup.
const (
	Sound       Result = "verified"
	Failed      Result = "failed"
	NotCaptured Result = "not-captured"
	OptedOut    Result = "opted-out"
)

// Verified is one volume, as "keelson backups verify" prints it.
type Verified struct {
	// Claim is NAMESPACE/NAME.
	Claim  string `json:"claim"`
	Volume string `json:"volume"`
	Node   string `json:"node"`
	// Files and SizeBytes are what has been read.
	Files     int64  `json:"files"`
	SizeBytes int64  `json:"sizeBytes"`
	Result    Result `json:"result"`
	Error     string `json:"error,omitempty"`
}

// Cells returns the volume's line of a table.
func (v Verified) Cells() []string {
	files, size := "-", "-"
	if v.Result == Sound {
		files, size = strconv.FormatInt(v.Files, 10), ui.Size(v.SizeBytes)
	}
	return []string{ui.OrDash(v.Claim), ui.OrDash(v.Volume), ui.OrDash(v.Node), files, size, string(v.Result)}
}

// Verify reads all of a backup as a restore would. It goes on after a volume has failed, and so may return volumes
// together with an error. That has the code [reason.BackupLacksVolumes] only if nothing is damaged.
func Verify(ctx context.Context, cluster conn.Cluster, from Source) ([]Verified, error) {
	o, err := OpenSet(ctx, cluster, from)
	if err != nil {
		return nil, err
	}
	defer o.Close()
	if err := o.Header.Restorable(); err != nil {
		return nil, fmt.Errorf("%s is whole, but %w", from.Backup, err)
	}
	u := cluster.UI
	u.Progress(fmt.Sprintf("The state is verified: %s.", Describe(o.Header)))
	m, err := o.Manifest(ctx)
	switch {
	case errors.Is(err, backupset.ErrNoVolumes) && o.InBucket():
		return nil, reason.BackupLacksVolumes.New(from.Backup + ` has no volumes in the bucket: it is unfinished, ` +
			`or was never uploaded; see "keelson backups list --s3"`)
	case errors.Is(err, backupset.ErrNoVolumes):
		u.Progress("It holds no volumes.")
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("%s: %w", from.Backup, err)
	}
	return o.verifyVolumes(ctx, newMeter(u), m)
}

func (o *Opened) verifyVolumes(ctx context.Context, meter *meter, m backupset.Manifest) ([]Verified, error) {
	var rows []Verified
	var errs []error
	for _, v := range m.Volumes {
		row := Verified{Claim: v.ClaimName(), Volume: v.Name, Node: v.Node, Result: Sound}
		if !v.Captured() {
			row.Result, row.Error = NotCaptured, v.Error
		} else if err := o.readVolume(ctx, meter, v, &row); err != nil {
			row.Result, row.Error = Failed, err.Error()
			errs = append(errs, fmt.Errorf("volume %s: %w", v, err))
		}
		if ctx.Err() != nil {
			return rows, ctx.Err()
		}
		rows = append(rows, row)
	}
	for _, claim := range m.OptedOut {
		rows = append(rows, Verified{Claim: claim, Result: OptedOut})
	}
	if err := o.CheckEnd(); err != nil {
		errs = append(errs, err)
	}
	if len(errs) > 0 {
		return rows, errors.Join(errs...)
	}
	return rows, partialError("the backup", m.Missing())
}

// readVolume reads a volume as a restore does, and then the rest of its packs, which other backups may need.
func (o *Opened) readVolume(ctx context.Context, meter *meter, v backupset.Volume, row *Verified) error {
	if err := o.CheckPresent(ctx, v); err != nil && !bucket.IsDenied(err) { // A key may read without listing.
		return err
	}
	r, err := o.Reader(ctx, v, o.Key)
	if err != nil {
		return err
	}
	readErr := catalog.Read(ctx, r, v.Root, filetree.NewWriter(io.Discard), func(entries, bytes int64) {
		files := max(entries-1, 0) // The manifest does not count the root.
		row.Files, row.SizeBytes = files, bytes
		meter.show(fmt.Sprintf("%s: reading files: %d of %d, %s", v, files, v.Files, part(bytes, v.Bytes)))
	})
	total := v.PackBytes()
	err = r.Check(ctx, func(done int64) { meter.show(fmt.Sprintf("%s: checking packs: %s", v, part(done, total))) })
	err = cmp.Or(err, readErr) // The check names all bad packs, and not only the first.
	if errors.Is(err, packs.ErrDamaged) && o.InBucket() {
		return fmt.Errorf("%w\nnew backups use a damaged pack until you move it out of the bucket's folder", err)
	}
	return err
}

// partialError names the volumes that a backup lacks, and says why. It returns nil for none.
func partialError(backup string, missing []backupset.Volume) error {
	if len(missing) == 0 {
		return nil
	}
	lines := []string{fmt.Sprintf("%s is partial: it lacks %s", backup, count(len(missing), "volume"))}
	for _, v := range missing {
		lines = append(lines, printable.Line(fmt.Sprintf("  %s: %s", v, v.Error)))
	}
	return reason.BackupLacksVolumes.New(strings.Join(lines, "\n"))
}
