package containerd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/labels"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
)

// A record has the imported images by name. It is kept outside containerd, whose databases may be discarded.
type record map[string]entry

type entry struct {
	Digest string `json:"digest"`
	// Lost stays set until the image is imported again, or removed.
	Lost bool `json:"lost,omitempty"`
}

var recordFormat = atomicfile.Format[record]{Name: "keelson-images", Version: 1}

// Warnings names the imported images that repair has discarded. It needs no containerd.
func Warnings(recordFile string) []string {
	r, err := loadRecord(recordFile)
	if err != nil {
		return []string{"the list of imported images cannot be read: " + err.Error()}
	}
	var warnings []string
	for _, name := range slices.Sorted(maps.Keys(r)) {
		if r[name].Lost {
			warnings = append(warnings, fmt.Sprintf(`the imported image %s was lost to damage; `+
				`import it again, or run "keelson images remove %[1]s"`, name))
		}
	}
	return warnings
}

func loadRecord(path string) (record, error) {
	r, err := recordFormat.Load(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && r == nil {
		return record{}, nil
	}
	return r, err
}

// editRecord saves what edit makes of the record, unless edit fails. Edits take turns, and so all changes
// to imported images' names are made inside one.
func (s Store) editRecord(edit func(record) error) error {
	lock, err := os.OpenFile(string(s.Socket)+".record-lock", os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return os.NewSyscallError("lock the list of imported images", err)
	}
	before, err := loadRecord(s.Record)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable || errors.Is(err, atomicfile.ErrNewer) {
		return err
	}
	if err != nil { // it is damaged, and containerd knows all of it but what was lost
		if err := os.Rename(s.Record, s.Record+".damaged"); err != nil {
			return err
		}
		before = record{}
	}
	after := maps.Clone(before)
	if err := edit(after); err != nil {
		return err
	}
	if maps.Equal(before, after) {
		return nil
	}
	return recordFormat.Save(s.Record, after)
}

// syncRecord pins the images that no registry could give again, and notes which imported ones are lost.
func (s Store) syncRecord(ctx context.Context) error {
	client, err := s.Socket.dial()
	if err != nil {
		return err
	}
	defer client.Close()
	all, err := client.ImageService().List(ctx)
	if err != nil {
		return err
	}
	// Pinning does not wait for the record, which may be unreadable.
	var errs []error
	for _, image := range all {
		errs = append(errs, adopt(ctx, client, image))
	}
	errs = append(errs, s.editRecord(func(r record) error { return r.refresh(ctx, client) }))
	return errors.Join(errs...)
}

// adopt makes an imported image of one that lacks the labels and was not pulled. The first release left
// its imports that way, under the name as the archive wrote it.
func adopt(ctx context.Context, client *containerd.Client, image images.Image) error {
	if isID(image.Name) || image.Name == layout.PauseImage || image.Labels[aliasLabel] != "" || isImported(image) {
		return nil
	}
	info, err := client.ContentStore().Info(ctx, image.Target.Digest)
	if errdefs.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	for label := range info.Labels {
		if strings.HasPrefix(label, labels.LabelDistributionSource+".") { // every pull sets it
			return nil
		}
	}
	image.Labels = importedLabels(image)
	written := image.Name
	if names, err := fullNames(written); err == nil {
		if _, err := client.ImageService().Get(ctx, names[0]); errdefs.IsNotFound(err) {
			image.Name = names[0]
		}
	}
	if err := putWithAlias(ctx, client, image); err != nil {
		return err
	}
	if image.Name == written {
		return nil
	}
	return client.ImageService().Delete(ctx, written)
}

func isImported(image images.Image) bool {
	return image.Labels[importedLabel] == image.Target.Digest.String()
}

// refresh brings the record up to date with what containerd holds.
func (r record) refresh(ctx context.Context, client *containerd.Client) error {
	all, err := client.ImageService().List(ctx)
	if err != nil {
		return err
	}
	present := map[string]bool{}
	for _, image := range all {
		present[image.Name] = true
		if !isImported(image) {
			continue
		}
		// A blob that was discarded for one image is missing from all that shared it.
		available, _, _, missing, err := images.Check(ctx, client.ContentStore(), image.Target, platforms.Default())
		if errdefs.IsUnavailable(err) || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		r[image.Name] = entry{Digest: image.Target.Digest.String(), Lost: !available || len(missing) > 0}
	}
	for name, e := range r {
		if !present[name] {
			r[name] = entry{Digest: e.Digest, Lost: true}
		}
	}
	return nil
}
