package restore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/keelson-os/keelson/cli/backups"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/cli/volumerestore"
	"github.com/keelson-os/keelson/cli/volumes"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/storage/backupset"
	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

// data is what a backup holds of volumes.
type data struct {
	volumerestore.Backup
	// claims are those of its state, or nil if they cannot be known.
	claims *localpv.Inventory
	// damaged names the lacking volumes that are in a file, and cannot be read from it.
	damaged []string
}

func newData(opened *backups.Opened) *data {
	read := func(ctx context.Context, v backupset.Volume, to io.Writer, progress func(files, bytes int64)) error {
		pieces, err := opened.Reader(ctx, v, opened.Key)
		if err != nil {
			return err
		}
		return catalog.Read(ctx, pieces, v.Root, filetree.NewWriter(to), progress)
	}
	return &data{Backup: volumerestore.Backup{Lacks: map[string]string{}, Read: read}}
}

// examineData finds out which volumes a restore can bring back. A bucket that fails does not keep the state from being
// restored, since the volumes may have survived, and can follow later.
func (r restore) examineData(ctx context.Context, places map[string]string) (*data, error) {
	opened, u := r.backup.opened, r.cluster.UI
	d := newData(opened)
	if claims, err := volumes.InBackup(opened.State(), r.backup.fileKey); err != nil {
		u.Progress(fmt.Sprintf("It cannot be known which claims the backup has: %v", err))
	} else {
		d.claims = &claims
	}
	if r.NoVolumes {
		return d, nil
	}
	m, err := opened.Manifest(ctx)
	switch {
	case err == nil:
		d.addManifest(ctx, opened, m, func(backupset.Volume) bool { return true })
		if err := d.checkFile(ctx, opened, u); err != nil {
			return nil, err
		}
		d.addUnlisted(func(v *backupset.Volume) string {
			v.Error = "it was not bound when the backup began"
			if slices.Contains(m.OptedOut, v.ClaimName()) {
				v.Error = "its claim has opted out"
			}
			return v.Error
		})
	case errors.Is(err, backupset.ErrNoVolumes) && opened.InBucket():
		d.addUnlisted(func(v *backupset.Volume) string {
			v.Error = "the bucket holds only this backup's state"
			return v.Error
		})
	case errors.Is(err, backupset.ErrNoVolumes):
	case opened.InBucket() && !backupset.IsUnusable(err):
		u.Progress(fmt.Sprintf("No volume can be restored from the backup now: %v", err))
		d.addUnlisted(func(*backupset.Volume) string { return "the bucket could not be read" })
	default:
		return nil, fmt.Errorf("%w; --no-volumes restores its state alone", err)
	}
	d.nameOlderBackups(ctx, opened)
	if r.OverwriteVolumes && len(d.Volumes) == 0 {
		return nil, errors.New("it holds no volumes for --overwrite-volumes")
	}
	return d, d.CheckPlaces(places)
}

// addManifest adds a manifest's volumes, and looks for all packs of those that are wanted.
func (d *data) addManifest(
	ctx context.Context, opened *backups.Opened, m backupset.Manifest, wanted func(backupset.Volume) bool,
) {
	for _, v := range m.Volumes {
		d.Volumes = append(d.Volumes, v)
		switch {
		case !wanted(v):
		case !v.Captured():
			d.Lacks[v.Name] = v.Error
		default:
			if err := opened.CheckPresent(ctx, v); err != nil {
				d.Lacks[v.Name] = err.Error()
			}
		}
	}
}

// addUnlisted adds the state's bound volumes that no manifest has. explain says why each is lacking.
func (d *data) addUnlisted(explain func(*backupset.Volume) string) {
	if d.claims == nil {
		return
	}
	for _, bound := range d.claims.Volumes {
		isIt := func(v backupset.Volume) bool { return v.Name == bound.Name }
		if bound.State != localpv.Bound || bound.Foreign || slices.ContainsFunc(d.Volumes, isIt) {
			continue
		}
		v := backupset.Volume{Name: bound.Name, Details: backupset.Details{
			Namespace: bound.Namespace,
			Claim:     bound.Claim,
			Node:      bound.Node,
			Machine:   bound.Machine,
			Disk:      bound.Disk,
			Size:      bound.Size,
		}}
		d.Lacks[v.Name] = explain(&v)
		d.Volumes = append(d.Volumes, v)
	}
}

// nameOlderBackups says of each lacking volume where else it is.
func (d *data) nameOlderBackups(ctx context.Context, opened *backups.Opened) {
	lacking := slices.Collect(maps.Keys(d.Lacks))
	older, _ := opened.OlderWith(ctx, lacking) // It is only advice, and a bucket that fails has been reported.
	for name, backup := range older {
		d.Lacks[name] += "; the older backup " + backup + " has it"
	}
}

// lacks reports whether [data.announce] names the volume of a name.
func (d *data) lacks(name string) bool {
	_, lacks := d.Lacks[name]
	return lacks
}

// restores reports whether the backup has all that the volume of a name needs.
func (d *data) restores(name string) bool {
	return !d.lacks(name) && slices.ContainsFunc(d.Volumes, func(v backupset.Volume) bool { return v.Name == name })
}

// announce says what the backup holds and lacks, before the user is asked.
func (d *data) announce(u ui.UI, overwrite bool) {
	var count, bytes int64
	for _, v := range d.Volumes {
		if why, lacks := d.Lacks[v.Name]; lacks {
			u.Progress(fmt.Sprintf("The backup lacks the data of %s: %s", v, why))
			continue
		}
		count, bytes = count+1, bytes+v.Bytes
	}
	if count == 0 {
		return
	}
	survivors := "Those that have survived are left as they are."
	if overwrite {
		survivors = "What they replace can be undeleted."
	}
	u.Progress(fmt.Sprintf("The backup holds %s in %d of %d volumes. %s",
		ui.Size(bytes), count, len(d.Volumes), survivors))
}

// diskBytes returns the size of a disk on which the volumes can fill their claims. Only what is written takes room on
// the host, but a filesystem's tables grow with it, so claims count only up to a limit, and data in full.
func (d *data) diskBytes() int64 {
	const (
		system        = 20 << 30
		mostForClaims = 1 << 40
		mostOfOne     = 8 << 40
	)
	var sizes, bytes int64
	for _, v := range d.Volumes {
		if d.restores(v.Name) {
			sizes += min(v.Size, mostOfOne)
			bytes += min(v.Bytes, v.Size, mostOfOne)
		}
	}
	// Claims get four fifths of the data partition, and the filesystem takes a little.
	return (system + max(min(sizes, mostForClaims), bytes)/3*4) >> 20 << 20
}
