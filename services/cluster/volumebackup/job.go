package volumebackup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/keelson-os/keelson/services/cluster/capturelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/backupset"
	"github.com/keelson-os/keelson/storage/packs"
)

const (
	// nodesAtOnce is how many nodes send packs for one backup at once. Each pack in flight takes up to 8 MiB.
	nodesAtOnce = 4
	// stallLimit is how long a capture may show no progress. Its total time has no limit.
	stallLimit = 30 * time.Minute
)

var errStalled = errors.New("its capture has made no progress for 30 minutes")

// A cluster is what backups of volumes ask of the rest of it.
type cluster struct {
	members   func() membership.List
	inventory func(context.Context) (inventory, error)
	capture   func(ctx context.Context, node string, r capturelink.Request, to capturelink.Receiver) error
}

// A target is where jobs put their packs.
type target struct {
	packs backupset.Destination
	// name is [capturelink.Request.Destination]. It is "" for a file, whose packs must all come from the job itself.
	name        string
	recoveryKey []byte
	// reusable, if set, says in a request which earlier packs the node may use.
	reusable func(context.Context, *capturelink.Volume) error
	// turns has a unit for each node that may send. earlier counts the jobs that have one already, or wait for one.
	turns   *semaphore.Weighted
	earlier int
}

// A job captures the volumes of one node. They go in one call, since only that gets a pod's volumes at one instant.
type job struct {
	target  target
	volumes map[string]volume
	cancel  context.CancelCauseFunc
	// done is closed once every volume has a result, or has been skipped.
	done     chan struct{}
	watchdog *time.Timer

	mu      sync.Mutex
	results map[string]backupset.Volume
	skipped map[string]bool
	seen    map[string]capturelink.Progress
	waiting bool
	// sent has the size of each pack that has gone into a file.
	sent map[sentPack]int64
	// received and used count the packs that the node has sent, and those that its results name.
	received, used int
}

type sentPack struct {
	volume string
	sum    backupset.Sum
}

// startJobs starts one for each node, and calls ended after each.
func (c cluster) startJobs(ctx context.Context, to target, nodes map[string][]volume, ended func()) map[string]*job {
	// With a second pack in flight, a node need not wait for each upload. Many nodes hide that wait by themselves.
	// No more than two jobs ever have a second, and it takes no other node's turn, since a job may last for days.
	window := 1
	if to.earlier+len(nodes) <= nodesAtOnce/2 {
		window = 2
	}
	jobs := map[string]*job{}
	for node, volumes := range nodes {
		ctx, cancel := context.WithCancelCause(ctx)
		j := &job{
			target:  to,
			volumes: map[string]volume{},
			cancel:  cancel,
			done:    make(chan struct{}),
			results: map[string]backupset.Volume{},
			skipped: map[string]bool{},
			seen:    map[string]capturelink.Progress{},
			sent:    map[sentPack]int64{},
		}
		for _, v := range volumes {
			j.volumes[v.Name] = v
		}
		jobs[node] = j
		go func() {
			err := contain(func() error { return j.run(ctx, c, node, volumes, window) })
			j.end(cmp.Or(context.Cause(ctx), err))
			ended()
		}()
	}
	return jobs
}

// contain turns a panic into an error. Outside a service's own goroutine, it would end PID 1.
func contain(work func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	return work()
}

func (j *job) run(ctx context.Context, c cluster, node string, volumes []volume, window int) error {
	request := capturelink.Request{Destination: j.target.name, RecoveryKey: j.target.recoveryKey, Window: window}
	member := c.members().Members[node]
	for _, v := range volumes {
		if why := whyOutOfReach(v, member); why != "" {
			j.record(v.failed(why))
			continue
		}
		request.Volumes = append(request.Volumes, capturelink.Volume{
			Name: v.Name, Disk: v.Disk, MaxPause: v.maxPause, Optional: v.optional, Spared: v.spared,
		})
	}
	if len(request.Volumes) == 0 {
		return nil
	}
	if err := j.target.turns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer j.target.turns.Release(1)
	if j.target.reusable != nil {
		for i := range request.Volumes {
			if err := j.target.reusable(ctx, &request.Volumes[i]); err != nil {
				return err
			}
		}
	}
	j.watchdog = time.AfterFunc(stallLimit, func() { j.cancel(errStalled) })
	defer j.watchdog.Stop()
	return c.capture(ctx, node, request, j)
}

// whyOutOfReach keeps a machine from answering for the volume of another that had its name.
func whyOutOfReach(v volume, member *membership.Member) string {
	switch {
	case !member.Accepted():
		return fmt.Sprintf("its node %.63q is not a member of the cluster", v.Node)
	case member.MachineID != v.Machine:
		return "it is on an earlier machine that had the name " + v.Node
	case v.unmade:
		return notYetMade
	default:
		return ""
	}
}

func (j *job) record(result backupset.Volume) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.results[result.Name] = result
}

// end gives an error to the volumes that have no result.
func (j *job) end(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	why := "its node has left it out"
	if err != nil {
		why = fmt.Sprintf("%.1200v", err)
	}
	for name, v := range j.volumes {
		if _, found := j.results[name]; !found && !j.skipped[name] {
			j.results[name] = v.failed(why)
		}
	}
	j.waiting, j.sent = false, nil
	j.cancel(nil)
	close(j.done)
}

func (j *job) hasEnded() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// stop ends the job, and waits for that.
func (j *job) stop() {
	j.cancel(nil)
	<-j.done
}

// Pack implements [capturelink.Receiver].
func (j *job) Pack(ctx context.Context, volume string, pack []byte) error {
	sum, err := j.target.packs.PutPack(ctx, volume, pack)
	if err != nil {
		return err
	}
	j.watchdog.Reset(stallLimit)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.received++
	if j.received > capturelink.MaxPacks {
		return fmt.Errorf("the node has sent more than %d packs", capturelink.MaxPacks)
	}
	if j.target.name == "" {
		j.sent[sentPack{volume, sum}] = int64(len(pack))
	}
	return nil
}

// Progress implements [capturelink.Receiver].
func (j *job) Progress(p capturelink.Progress) {
	j.watchdog.Reset(stallLimit)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.waiting = p.Waiting
	if !p.Waiting {
		j.seen[p.Volume] = p
	}
}

// Result implements [capturelink.Receiver].
func (j *job) Result(r capturelink.Result) error {
	j.watchdog.Reset(stallLimit)
	j.mu.Lock()
	defer j.mu.Unlock()
	v := j.volumes[r.Volume]
	if r.Skipped {
		j.skipped[v.Name] = v.optional // Any other has been left out.
		return nil
	}
	v.Group, v.Overran = j.volumes[r.Group].Name, r.Overran
	if why := j.whyUnusable(r); why != "" {
		j.results[v.Name] = v.failed(why)
		return nil
	}
	j.used += len(r.Packs)
	v.Packs, v.Root, v.Time, v.Paused, v.Files, v.Bytes = r.Packs, r.Root, r.Time, r.Paused, r.Files, r.Bytes
	j.results[v.Name] = v.Volume
	return nil
}

// whyUnusable refuses what would spoil the manifest for the other volumes too. Whether a bucket has the packs shows
// when the manifest is written.
func (j *job) whyUnusable(r capturelink.Result) string {
	neverSent := func(p packs.Info) bool { return j.sent[sentPack{r.Volume, p.Sum}] != p.Size }
	switch {
	case r.Error != "":
		return r.Error
	case j.used+len(r.Packs) > capturelink.MaxPacks:
		return fmt.Sprintf("the volumes of its node have more than %d packs", capturelink.MaxPacks)
	case j.target.name == "" && slices.ContainsFunc(r.Packs, neverSent):
		return "its node has named a pack that it did not send"
	}
	if _, err := r.Time.MarshalJSON(); err != nil { // JSON's decoder takes times that its encoder does not.
		return "its node has given it an impossible time"
	}
	return ""
}

// dropLargest fails the volumes with the most packs, until the rest fit into a manifest.
func dropLargest(volumes []backupset.Volume, maxPacks int) {
	for {
		total, largest := 0, 0
		for i, v := range volumes {
			total += len(v.Packs)
			if len(v.Packs) > len(volumes[largest].Packs) {
				largest = i
			}
		}
		if total <= maxPacks {
			return
		}
		volumes[largest] = withoutData(volumes[largest], fmt.Sprintf("a backup can hold only %d packs", maxPacks))
	}
}

// withoutData returns a captured volume as one that has failed.
func withoutData(v backupset.Volume, why string) backupset.Volume {
	v.Root = nil
	return backupset.Volume{Name: v.Name, Error: why, Group: v.Group, Overran: v.Overran, Details: v.Details}
}
