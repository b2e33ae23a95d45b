package volumebackup

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/backupset"
)

// A stateTaker takes backups of the state. It is a [backup.Source].
type stateTaker interface {
	Take(context.Context) (*os.File, backupfile.Header, error)
	Signer() (*pki.CA, error)
}

// Progress says how far a backup's volumes are.
type Progress struct {
	Volumes, Done int
	// Files and Bytes are what the nodes have gone through.
	Files, Bytes int64
	// Waiting are the nodes that first have to finish another capture.
	Waiting []string
}

// Take writes a new backup with its volumes as a file, and returns its manifest. A volume that cannot be captured is
// no error. It calls progress every second, while other goroutines write to out.
func (b *Backups) Take(ctx context.Context, out io.Writer, progress func(Progress)) (backupset.Manifest, error) {
	found, err := b.cluster.inventory(ctx) // before the state, which then knows of them all
	if err != nil {
		return backupset.Manifest{}, fmt.Errorf("%w; with --no-volumes, the state can be backed up all the same", err)
	}
	state, header, err := b.states.Take(ctx)
	if err != nil {
		return backupset.Manifest{}, err
	}
	defer state.Close()
	signer, err := b.states.Signer()
	if err != nil {
		return backupset.Manifest{}, err
	}
	manifest := backupset.Manifest{OptedOut: found.optedOut}
	if len(found.volumes) == 0 {
		_, err := io.Copy(out, state)
		return manifest, err
	}
	if len(found.volumes) > backupset.MaxVolumes {
		return manifest, tooManyVolumes(len(found.volumes))
	}

	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	file, err := backupset.NewFile(abortingWriter{out, abort}, state)
	if err != nil {
		return manifest, err
	}
	to := target{
		packs:       file,
		recoveryKey: header.Owner.RecoveryEncryption,
		turns:       semaphore.NewWeighted(nodesAtOnce),
	}
	jobs := b.cluster.startJobs(ctx, to, byNode(found.volumes), func() {})
	follow(jobs, progress)
	if ctx.Err() != nil {
		return manifest, context.Cause(ctx)
	}
	for _, v := range found.volumes {
		manifest.Volumes = append(manifest.Volumes, jobs[v.Node].results[v.Name])
	}
	dropLargest(manifest.Volumes, backupset.MaxPacks)
	return manifest, file.Finish(ctx, manifest, signer)
}

func tooManyVolumes(count int) error {
	return fmt.Errorf(`a backup can hold %d volumes, and there are %d; give some claims the annotation %s: "false"`,
		backupset.MaxVolumes, count, OptOutAnnotation)
}

// An abortingWriter ends the whole backup at its first error, so that no pod is paused for a file that is lost.
type abortingWriter struct {
	out   io.Writer
	abort context.CancelCauseFunc
}

func (w abortingWriter) Write(p []byte) (int, error) {
	n, err := w.out.Write(p)
	if err != nil {
		w.abort(err)
	}
	return n, err
}

// follow reports the jobs' progress until all have ended.
func follow(jobs map[string]*job, report func(Progress)) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	report(progressOf(jobs))
	for _, j := range jobs {
		for !j.hasEnded() {
			select {
			case <-j.done:
			case <-ticker.C:
				report(progressOf(jobs))
			}
		}
	}
}

func progressOf(jobs map[string]*job) (p Progress) {
	for _, node := range slices.Sorted(maps.Keys(jobs)) {
		j := jobs[node]
		j.mu.Lock()
		p.Volumes += len(j.volumes)
		p.Done += len(j.results)
		for _, seen := range j.seen {
			p.Files += seen.Files
			p.Bytes += seen.Bytes
		}
		if j.waiting {
			p.Waiting = append(p.Waiting, node)
		}
		j.mu.Unlock()
	}
	return p
}
