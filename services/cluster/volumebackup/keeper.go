package volumebackup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/semaphore"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/backupset"
	"github.com/keelson-os/keelson/storage/bucket"
)

// roundLimit is how long the other nodes' volumes wait for a slow one before their manifest is written.
const roundLimit = 30 * time.Minute

// errStaleState says that a round has asked for a newer state, and has done nothing else.
var errStaleState = errors.New("the state is older than this controller's lead")

// A stateUploader puts backups of the state into the bucket. It is a [backup.Source].
type stateUploader interface {
	notify.Source
	LastUploaded() backupfile.Entry
	Open(backupfile.Entry) (*os.File, error)
	Signer() (*pki.CA, error)
	Surplus(ctx context.Context, b *bucket.Bucket, keep int) ([]backupfile.Entry, error)
	Hurry()
	SetPrelude(backup.Prelude)
}

// A keeper looks after the bucket for as long as its controller leads. The package's comment says how.
type keeper struct {
	cluster  cluster
	states   stateUploader
	etcd     *clientv3.Client
	bucket   *bucket.Bucket
	settings config.Backups
	// receipt is the path of the [receipt].
	receipt string
	log     *slog.Logger
	publish func(outcome)
	// patience is [roundLimit], and backoff spaces the tries at one backup.
	patience time.Duration
	backoff  retry.Backoff
	// since is when the lead began. It is zero once a newer state has been asked for.
	since time.Time
	// before is what there was just before the newest state was taken.
	before atomic.Pointer[listing]

	// lock is nil while there is nothing to do. The jobs run under its context.
	lock  *lock
	jobs  map[string]*job
	ended notify.Notifier
	turns *semaphore.Weighted
	draft *draft
	// tried is the state of the last round, and retryAt is when it gets another. That is zero if it needs none.
	tried   backupfile.Entry
	retryAt time.Time
	last    outcome
}

// An outcome is how the last round went.
type outcome struct {
	// backup is the newest one that has been tried, and missing says why for each volume that it lacks.
	backup  string
	missing map[string]string
	// held has the volumes that it holds.
	held map[string]bool
	// whole is when the newest backup that lacks no volume was taken.
	whole time.Time
	err   error
}

func (k *keeper) run(ctx context.Context) error {
	k.jobs, k.turns = map[string]*job{}, semaphore.NewWeighted(nodesAtOnce)
	k.states.SetPrelude(k.listBeforeState)
	defer k.states.SetPrelude(nil)
	defer k.unlock()
	return reconcile.Loop{Inputs: reconcile.On(k.states, &k.ended), Step: k.step}.Run(ctx)
}

func (k *keeper) step(ctx context.Context) (reconcile.Next, error) {
	state := k.states.LastUploaded()
	if state.Name == "" {
		return reconcile.OnChange(), nil
	}
	retryIsDue := !k.retryAt.IsZero() && !time.Now().Before(k.retryAt)
	if state != k.tried || retryIsDue || k.aJobHasEnded() {
		k.try(ctx, state)
	}
	if k.retryAt.IsZero() {
		return reconcile.OnChange(), nil
	}
	return reconcile.Within(time.Until(k.retryAt)), nil
}

func (k *keeper) aJobHasEnded() bool {
	for _, j := range k.jobs {
		if j.hasEnded() {
			return true
		}
	}
	return false
}

// try runs a round, reports it, and decides whether there has to be another.
func (k *keeper) try(ctx context.Context, state backupfile.Entry) {
	if state != k.tried {
		k.backoff.Reset()
	}
	k.tried, k.retryAt = state, time.Time{}
	finished, err := k.round(ctx, state)
	if len(k.jobs) == 0 {
		k.unlock()
		k.bucket.Close()
	}
	if !finished || err != nil {
		k.retryAt = time.Now().Add(k.backoff.Next())
	}
	if ctx.Err() != nil || errors.Is(err, errStaleState) {
		return
	}
	if err != nil {
		k.log.Warn(err.Error())
	}
	k.last.err = err
	if d := k.draft; d != nil {
		k.last.backup, k.last.missing, k.last.held = d.state.Name, d.missing(), d.held
		if d.stored && len(k.last.missing) == 0 {
			k.last.whole = d.state.Time
		}
	}
	k.publish(k.last)
}

// unlock first ends the jobs, since another controller may prune from then on.
func (k *keeper) unlock() {
	if k.lock == nil {
		return
	}
	k.lock.cancel(nil)
	for _, j := range k.jobs {
		j.stop()
	}
	clear(k.jobs)
	k.lock.release()
	k.lock = nil
}

// round reports whether the backup has all the volumes that it can still get.
func (k *keeper) round(ctx context.Context, state backupfile.Entry) (finished bool, err error) {
	if k.lock != nil && k.lock.ctx.Err() != nil {
		k.unlock()
	}
	if k.lock == nil {
		if k.lock, err = takeLock(ctx, k.etcd); err != nil {
			return false, err
		}
	}
	ctx = k.lock.ctx
	found, err := k.cluster.inventory(ctx)
	if err != nil { // Without it, retention would not know which backups are the last to hold a volume.
		return false, err
	}
	addErr := k.addVolumes(ctx, state, found)
	if errors.Is(addErr, errStaleState) {
		return false, addErr
	}
	tidyErr := k.tidy(ctx, state, found) // also after a failure, since the bucket may be full
	if ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	if addErr != nil || tidyErr != nil {
		return false, errors.Join(addErr, tidyErr)
	}
	return len(k.draft.due(found)) == 0, nil
}

func (k *keeper) addVolumes(ctx context.Context, state backupfile.Entry, found inventory) error {
	if k.draft == nil || k.draft.state != state {
		if err := k.begin(ctx, state, found); err != nil {
			return err
		}
	}
	d := k.draft
	due := d.due(found)
	maps.DeleteFunc(due, func(node string, _ []volume) bool { return k.jobs[node] != nil })
	signer, err := k.states.Signer()
	if err != nil {
		return err
	}
	if !signer.Certificate.Equal(d.signer) && (len(due) > 0 || d.changed) {
		return fmt.Errorf("%s gets no more volumes: %w", state.Name, backupset.ErrOtherSigner)
	}
	k.capture(ctx, due)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	k.collect()
	if !d.changed {
		return nil
	}
	if err := k.lock.check(ctx); err != nil {
		return err
	}
	if err := d.store(ctx, signer); err != nil {
		return err
	}
	k.log.Info("the bucket has the backup's volumes",
		"name", state.Name, "volumes", len(d.manifest.Volumes), "missing", len(d.manifest.Missing()))
	if d.limited {
		return k.writeReceipt(d)
	}
	return nil
}

// begin turns to a newer backup. Jobs that still run go on for that one, if their packs suit it.
func (k *keeper) begin(ctx context.Context, state backupfile.Entry, found inventory) error {
	d, err := k.openDraft(ctx, state)
	if err != nil {
		return err
	}
	if !d.stored {
		if len(found.volumes) > backupset.MaxVolumes {
			return tooManyVolumes(len(found.volumes))
		}
		// After a restart, or with a new bucket, the state can be hours old. It may not even have the volumes' claims.
		if len(found.volumes) > 0 && state.Time.Before(k.since.Truncate(time.Second)) {
			k.since = time.Time{}
			k.states.Hurry()
			return errStaleState
		}
		d.expect(k.knownTo(state, found))
	}
	for node, j := range k.jobs {
		if j.target.name != k.destination(d) || !bytes.Equal(j.target.recoveryKey, d.recoveryKey) {
			j.stop()
			delete(k.jobs, node)
		}
	}
	k.draft = d
	return nil
}

// destination stands for the place of a backup's packs. Nodes learn nothing from it.
func (k *keeper) destination(d *draft) string {
	s3 := k.settings.S3
	place := []string{
		strings.TrimRight(s3.Endpoint, "/"), s3.Bucket, strings.Trim(s3.Folder, "/"),
		backupset.LineageOf(d.state).String(),
		// A key that has just lost the right to list could not tell which earlier packs have been deleted.
		strconv.FormatBool(d.limited),
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(place, "\n"))))
}

// capture starts the nodes' jobs, and waits for them for a while.
func (k *keeper) capture(ctx context.Context, nodes map[string][]volume) {
	to := target{
		packs:       k.draft.upload,
		name:        k.destination(k.draft),
		recoveryKey: k.draft.recoveryKey,
		reusable:    k.draft.reusable,
		turns:       k.turns,
		earlier:     len(k.jobs),
	}
	started := k.cluster.startJobs(ctx, to, nodes, k.ended.Notify)
	maps.Copy(k.jobs, started)
	limit := time.NewTimer(k.patience)
	defer limit.Stop()
	for _, j := range started {
		select {
		case <-j.done:
		case <-limit.C:
			return
		}
	}
}

// collect gives the draft the results of the jobs that have ended.
func (k *keeper) collect() {
	for node, j := range k.jobs {
		if !j.hasEnded() {
			continue
		}
		delete(k.jobs, node)
		if !k.draft.closed {
			k.draft.add(j.results, j.skipped)
		}
		for _, v := range j.results {
			if !v.Captured() {
				k.log.Warn("a volume was not captured", "volume", v.String(), "node", node, "error", v.Error)
			}
		}
	}
}

// tidy deletes old backups, and then the packs that only they used.
func (k *keeper) tidy(ctx context.Context, state backupfile.Entry, found inventory) error {
	current := k.draft != nil && k.draft.state == state
	if current && k.draft.tidied {
		return nil
	}
	err := k.deleteOld(ctx, state, found)
	if bucket.IsDenied(err) { // A key may be allowed only to write, so that whoever takes it can destroy nothing.
		k.log.Info("the key may not list, read or delete, so old backups stay in the bucket")
		err = nil
	}
	if err != nil {
		return fmt.Errorf("delete old backups: %w", err)
	}
	if current {
		k.draft.tidied = len(k.jobs) == 0
	}
	return nil
}

func (k *keeper) deleteOld(ctx context.Context, state backupfile.Entry, found inventory) error {
	old, err := k.states.Surplus(ctx, k.bucket, k.settings.Keep)
	if err != nil {
		return err
	}
	retention := backupset.Retention{
		Bucket:  k.bucket,
		Lineage: backupset.LineageOf(state),
		Wanted:  found.names(),
		Keep:    k.settings.Keep,
		Taking:  state.Name,
		Check:   k.lock.check,
	}
	for _, j := range k.jobs {
		retention.Capturing = slices.AppendSeq(retention.Capturing, maps.Keys(j.volumes))
	}
	if err := retention.Expire(ctx, old); err != nil {
		return err
	}
	freed, err := retention.Prune(ctx)
	if freed.Packs > 0 {
		k.log.Info("deleted packs that no backup uses", "packs", freed.Packs, "bytes", freed.Bytes)
	}
	return err
}
