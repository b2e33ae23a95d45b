package backups

import (
	"context"
	"fmt"

	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/storage/backupset"
	"github.com/keelson-os/keelson/storage/bucket"
)

// A VolumesState says whether a backup in a bucket has its volumes.
type VolumesState string

// A backup is Unfinished until its volumes have been taken, and Partial if some were not captured. It is Unreadable if
// its manifest cannot be read.
const (
	Whole      VolumesState = "whole"
	Partial    VolumesState = "partial"
	Unfinished VolumesState = "unfinished"
	Unreadable VolumesState = "unreadable"
)

// Volumes is what a listing says of a backup's volumes. It is not verified.
type Volumes struct {
	State VolumesState `json:"state"`
	// Captured and Missing are names of volumes.
	Captured []string `json:"captured"`
	Missing  []string `json:"missing"`
	// SizeBytes is the size of the packs that the backup uses, which others may share.
	SizeBytes int64 `json:"sizeBytes"`
}

func (v *Volumes) cell() string {
	switch {
	case v == nil:
		return "-"
	case v.State == Partial:
		return fmt.Sprintf("%d of %d (partial)", len(v.Captured), len(v.Captured)+len(v.Missing))
	case v.State == Whole:
		return fmt.Sprintf("%d (%s)", len(v.Captured), ui.Size(v.SizeBytes))
	default:
		return string(v.State)
	}
}

// volumesOf returns nil for a backup that can have none. Its error says why they are Unreadable.
func volumesOf(ctx context.Context, b *bucket.Bucket, e backupset.Entry) (*Volumes, error) {
	if e.Epoch == "" {
		return nil, nil
	}
	v := &Volumes{State: Unfinished, Captured: []string{}, Missing: []string{}}
	if !e.HasManifest {
		return v, nil
	}
	s, err := backupset.Summarise(ctx, b, e.Name)
	if err != nil {
		v.State = Unreadable
		return v, fmt.Errorf("%s: %w", e.Name, err)
	}
	v.State, v.SizeBytes = Whole, s.PackBytes
	v.Captured, v.Missing = ui.OrEmpty(s.Captured), ui.OrEmpty(s.Missing)
	if len(v.Missing) > 0 {
		v.State = Partial
	}
	return v, nil
}
