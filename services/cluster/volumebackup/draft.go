package volumebackup

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/backupset"
	"github.com/keelson-os/keelson/storage/bucket"
)

// limitedReuse is the age up to which packs are reused if the key cannot prune. A lifecycle rule then expires objects,
// and it knows nothing of the newer backups that use an old pack.
const limitedReuse = 24 * time.Hour

// underWay is the error of a volume whose job has not ended.
const underWay = "its upload is still under way"

// notAgain follows the error of a volume whose pause has reached its limit.
const notAgain = "to spare its pods another pause to the limit, it is not tried again before the next scheduled backup"

// A draft is the newest backup in the bucket, with the volumes that it has so far.
type draft struct {
	state       backupfile.Entry
	signer      *x509.Certificate
	recoveryKey []byte
	upload      *backupset.Upload
	// limited says that the key may not list, read or delete.
	limited bool

	manifest backupset.Manifest
	// stored says that the bucket has a manifest, and changed that it does not have this one.
	stored, changed bool
	// held has the volumes that the bucket's manifest holds. Reports share it, so it is replaced and never changed.
	held map[string]bool
	// closed says that the bucket's manifest cannot be read, so that nothing can be added to it.
	closed bool
	// tidied says that old backups and packs have been deleted since the manifest last changed.
	tidied bool
}

// A receipt is what a controller notes on its own disk of a manifest that its key may not read back. Without it, a
// restart could replace a whole manifest with a partial one.
type receipt struct {
	Destination string `json:"destination"`
	Backup      string `json:"backup"`
	// Missing says why, for each volume that was not captured.
	Missing map[string]string `json:"missing,omitempty"`
	Held    map[string]bool   `json:"held,omitempty"`
}

var receiptFormat = atomicfile.Format[receipt]{Name: "keelson-backup-receipt", Version: 1}

// openDraft finds out what the bucket already has of a backup. It reads the state's file.
func (k *keeper) openDraft(ctx context.Context, state backupfile.Entry) (*draft, error) {
	file, err := k.states.Open(state)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r, err := backupfile.NewReader(io.NewSectionReader(file, 0, state.Size))
	if err != nil {
		return nil, err
	}
	d := &draft{state: state, signer: r.Signer, recoveryKey: r.Owner.RecoveryEncryption}
	d.upload, err = backupset.NewUpload(k.bucket, file)
	if err != nil {
		return nil, err
	}
	d.limited, err = isLimited(ctx, k.bucket, backupset.LineageOf(state))
	if err != nil {
		return nil, err
	}
	d.manifest, err = d.upload.Manifest(ctx)
	switch {
	case err == nil:
		d.markStored()
	case bucket.IsDenied(err):
		d.limited = true
		k.readReceipt(d)
	case !errors.Is(err, backupset.ErrNoVolumes) && !errors.Is(err, backupset.ErrDamagedManifest):
		return nil, err
	}
	return d, nil
}

// isLimited tries to list and to delete, under a name that no volume can have.
func isLimited(ctx context.Context, b *bucket.Bucket, l backupset.Lineage) (bool, error) {
	name := "packs/" + l.String() + "/_probe"
	err := b.Remove(ctx, name)
	if err == nil || bucket.IsMissing(err) {
		err = nil
		for _, err = range b.Objects(ctx, name+"/") {
			break
		}
	}
	if bucket.IsDenied(err) {
		return true, nil
	}
	return false, err
}

func (k *keeper) readReceipt(d *draft) {
	r, err := receiptFormat.Load(k.receipt) // Without one, the volumes are only captured again.
	if err != nil || r.Backup != d.state.Name || r.Destination != k.destination(d) {
		return
	}
	d.stored, d.closed, d.held = true, true, r.Held
	for name, why := range r.Missing {
		d.manifest.Volumes = append(d.manifest.Volumes, backupset.Volume{Name: name, Error: why})
	}
}

func (k *keeper) writeReceipt(d *draft) error {
	r := receipt{Destination: k.destination(d), Backup: d.state.Name, Missing: d.missing(), Held: d.held}
	return receiptFormat.Save(k.receipt, r)
}

// expect says which volumes a new backup is to have.
func (d *draft) expect(found inventory) {
	d.manifest, d.changed = backupset.Manifest{OptedOut: found.optedOut}, true
	for _, v := range found.volumes {
		why := underWay
		if v.unmade {
			why = notYetMade
		}
		d.manifest.Volumes = append(d.manifest.Volumes, v.failed(why))
	}
}

// missing says why, for each volume that the bucket's manifest lacks.
func (d *draft) missing() map[string]string {
	missing := map[string]string{}
	for _, v := range d.manifest.Volumes {
		if !v.Captured() {
			missing[v.Name] = v.Error
			if v.Overran {
				missing[v.Name] += "; " + notAgain
			}
		} else if !d.held[v.Name] {
			missing[v.Name] = "the backup's list of volumes has not reached the bucket"
		}
	}
	return missing
}

// due returns the nodes that have a volume which the backup lacks and may still get. Each comes with all its volumes of
// this backup, since only the node knows which of them its pods tie together by now.
func (d *draft) due(found inventory) map[string][]volume {
	if d.closed {
		return nil
	}
	listed := map[string]backupset.Volume{}
	for _, v := range d.manifest.Volumes {
		if v.Error != notYetMade { // Only a later state can have that.
			listed[v.Name] = v
		}
	}
	due := map[string][]volume{}
	for node, volumes := range byNode(found.volumes) {
		volumes = slices.DeleteFunc(volumes, func(v volume) bool { return listed[v.Name].Name == "" })
		lacking := map[string]bool{} // by group
		for _, v := range volumes {
			if had := listed[v.Name]; !had.Captured() && !had.Overran {
				lacking[had.Group] = true
			}
		}
		if len(lacking) == 0 {
			continue
		}
		for i, v := range volumes {
			had := listed[v.Name]
			volumes[i].spared = had.Overran
			volumes[i].optional = had.Overran || (had.Group != "" && !lacking[had.Group])
		}
		due[node] = volumes
	}
	return due
}

// add takes a job's results, if they gain a volume and lose none. It takes all of them or none, since two volumes from
// different jobs would show different instants of one pod.
func (d *draft) add(results map[string]backupset.Volume, skipped map[string]bool) {
	gains, loses, renewed := false, "", map[string]bool{}
	for _, had := range d.manifest.Volumes {
		got, found := results[had.Name]
		gains = gains || (got.Captured() && found && !had.Captured())
		if found && had.Captured() && !got.Captured() {
			loses = had.Name
		}
		if found && got.Captured() && had.Group != "" {
			renewed[had.Group] = true
		}
	}
	for i, had := range d.manifest.Volumes {
		// The pods have changed, and a part of its group was captured without it. With no group, it is not optional.
		if skipped[had.Name] && had.Captured() && renewed[had.Group] {
			loses, d.manifest.Volumes[i].Group = had.Name, ""
		}
	}
	better := gains && loses == ""
	for i, had := range d.manifest.Volumes {
		got, found := results[had.Name]
		if !better || got.Group == "" {
			got.Group = had.Group
		}
		switch {
		case !found || (had.Captured() && !better) || (had.Overran && !got.Captured()):
		case better || !got.Captured():
			d.manifest.Volumes[i] = got
		default:
			d.manifest.Volumes[i] = withoutData(got, "it could not be captured at the same time as "+loses)
		}
		d.changed = d.changed || better || d.manifest.Volumes[i].Overran != had.Overran // The next leader must know.
	}
}

// store writes the manifest. A volume whose packs are not all in the bucket fails by itself.
func (d *draft) store(ctx context.Context, signer *pki.CA) error {
	dropLargest(d.manifest.Volumes, backupset.MaxPacks)
	err := d.upload.Finish(ctx, d.manifest, signer)
	if isMissingPack(err) {
		for i, v := range d.manifest.Volumes {
			if err := d.upload.CheckPresent(ctx, v); isMissingPack(err) {
				d.manifest.Volumes[i] = withoutData(v, err.Error())
			}
		}
		err = d.upload.Finish(ctx, d.manifest, signer)
	}
	if err != nil {
		return fmt.Errorf("store the list of volumes: %w", err)
	}
	d.markStored()
	return nil
}

func (d *draft) markStored() {
	d.stored, d.changed, d.tidied, d.held = true, false, false, map[string]bool{}
	for _, v := range d.manifest.Volumes {
		d.held[v.Name] = v.Captured()
	}
}

func isMissingPack(err error) bool {
	_, missing := errors.AsType[backupset.MissingPackError](err)
	return missing
}

// reusable says in a request which of a volume's earlier packs may be used again.
func (d *draft) reusable(ctx context.Context, v *capturelink.Volume) error {
	if d.limited {
		v.MaxAge = limitedReuse
	}
	for pack, err := range d.upload.Stored(ctx, v.Name) {
		if bucket.IsDenied(err) {
			v.MaxAge, v.Stored = limitedReuse, nil
			return nil
		}
		if err != nil {
			return err
		}
		if len(v.Stored) == capturelink.MaxPacks { // The node sends the others' pieces again.
			break
		}
		v.Stored = append(v.Stored, pack.Sum)
	}
	v.Listed = true
	return nil
}
