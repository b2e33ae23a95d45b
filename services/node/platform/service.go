package platform

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strings"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/base/retry"
)

// Name is that of the service which provides the [Outputs]. Its remark is a warning.
const Name = "platform"

const (
	// askEvery is how often a metadata service is asked again, since an external address can be moved at any time.
	askEvery = 10 * time.Minute
	// lookEvery is how often a machine with no seed looks for a volume.
	lookEvery = 10 * time.Second
	// startingFor is how long a boot may take to bring up the network and the last drive. Until then, a node that
	// has its record tries often, and does not warn.
	startingFor = time.Minute
)

// Service returns the service "platform". It never fails, since that would stop all that needs its values. It cannot
// watch the network, whose settings it supplies.
func (t *Tracker) Service(devices graph.Key, out Outputs) graph.Service {
	run := func(ctx context.Context) error {
		if t == nil {
			out.Platform.Provide(ctx, config.Metal)
			out.Instance.Provide(ctx, Instance{})
			return nil
		}
		r := &tracking{Tracker: t, out: out, began: time.Now()}
		r.backoff = retry.Backoff{First: 500 * time.Millisecond, Max: 4 * time.Second}
		return reconcile.Loop{Inputs: reconcile.On(&t.requests), Step: r.step}.Run(ctx)
	}
	return graph.Service{
		Name:        Name,
		Description: "Asks the cloud or hypervisor what it knows of the machine",
		Reason:      reason.MetadataUnavailable,
		Needs:       graph.Keys(devices),
		Provides:    graph.Keys(out.Platform, out.Instance),
		Run:         run,
	}
}

// A tracking is one run of the service.
type tracking struct {
	*Tracker
	out     Outputs
	began   time.Time
	backoff retry.Backoff

	record record
	// stored is nil unless the disk is known to have it.
	stored *record
	// unread says that the disk has a record which may be good, and so must not be replaced.
	unread bool
	// recalled says that the platform is that of an earlier boot, so that the record will do without an answer.
	recalled bool
	// described says that the platform has answered in this run, and usedHTTP that it did so over the network.
	described, usedHTTP bool
	// askAt is when it is to be asked next.
	askAt time.Time
	// failure is that of the last question, and failingSince the time of the first in a row.
	failure      error
	failingSince time.Time

	// These are nil until they have been provided.
	platform *config.Platform
	instance *Instance
}

func (r *tracking) step(ctx context.Context) (reconcile.Next, error) {
	asked := r.current()
	r.choosePlatform(ctx, asked)
	r.publish(ctx)
	provider := r.provider(r.record.Instance.Platform)
	if provider != nil && r.isDue() {
		r.ask(ctx, provider)
		r.publish(ctx)
	}
	known := r.recalled || r.described || provider == nil
	var storeErr error
	if known && (asked.seeded || asked.identified) {
		storeErr = r.store(ctx)
		r.change(func(s *shared) { s.settled = s.settled || asked.seeded && storeErr == nil })
	}
	r.report(ctx, storeErr)
	switch {
	case storeErr != nil:
		return reconcile.Within(r.retryDelay()), nil //nolint:nilerr // It has been reported, and the values stay.
	case provider != nil && (!r.described || r.usedHTTP):
		return reconcile.Within(time.Until(r.askAt)), nil
	case provider == nil && r.stored == nil && !r.recalled:
		return reconcile.Within(lookEvery), nil
	}
	return reconcile.OnChange(), nil
}

func (r *tracking) isDue() bool { return (!r.described || r.usedHTTP) && !time.Now().Before(r.askAt) }

// choosePlatform looks again while a new machine seems to be bare metal, since a drive can appear late.
func (r *tracking) choosePlatform(ctx context.Context, asked shared) {
	if r.recalled || asked.settled && r.platform != nil {
		return
	}
	established := asked.established || r.platform == nil && showsIdentity(r.Boot)
	switch {
	case established, asked.identified, asked.settled:
		r.recall(ctx)
		r.change(func(s *shared) { s.established = established })
	case r.record.Instance.Platform == config.Metal:
		r.record.Instance.Platform = detect(ctx, r.Providers, r.Machine)
	}
}

// recall takes the record of a node that may have had pods, and so trusts no disk's label.
func (r *tracking) recall(ctx context.Context) {
	r.recalled, r.described, r.askAt = true, false, time.Time{}
	stored, err := loadRecord(r.Boot)
	switch {
	case err == nil:
		r.record, r.stored = stored, &stored
		r.record.Instance = stored.Instance.usable(Instance{})
	case errors.Is(err, fs.ErrNotExist):
		r.record = record{Instance: Instance{Platform: detectByFirmware(ctx, r.Providers, r.Machine)}, Upgraded: true}
	default:
		graph.Log(ctx).Warn("cannot read what the platform has said before: " + err.Error())
		r.record = record{Instance: Instance{Platform: detect(ctx, r.Providers, r.trusted())}}
		r.unread = !errors.Is(err, atomicfile.ErrDamaged)
	}
}

// trusted returns the machine without the volumes that a pod may have written.
func (r *tracking) trusted() Machine {
	m := r.Machine
	if r.recalled || r.current().identified {
		m.Volume = r.Discs
	}
	return m
}

// ask has the platform describe the machine, and sets the time of the next question.
func (r *tracking) ask(ctx context.Context, provider Provider) {
	m := r.trusted()
	if r.record.Volume != "" && errors.Is(m.Volume(ctx, r.record.Volume, anyFiles), fs.ErrNotExist) {
		// The volume has been taken out, as virt-install does, or is late. What it said still holds.
		r.described, r.usedHTTP, r.failure = time.Since(r.began) >= startingFor, false, nil
		r.askAt = time.Now().Add(lookEvery)
		return
	}
	var used sources
	instance, err := provider.Describe(ctx, used.observe(m))
	if err != nil {
		r.fail("learn from "+string(provider.Platform())+" what this machine is", err)
		return
	}
	instance.Platform = provider.Platform()
	if r.record.Upgraded {
		instance.Network, instance.Ignored = config.Network{}, nil
	}
	r.record.Instance = instance.usable(r.record.Instance)
	if label := used.volume.Load(); label != nil {
		r.record.Volume = *label
	}
	r.described, r.usedHTTP = true, used.http.Load()
	if instance.externalFailed() {
		r.fail("learn this machine's public addresses from "+string(provider.Platform()), instance.ExternalErr)
		return
	}
	pause := askEvery
	if instance.ExternalErr != nil { // the pauses double, since most such machines never get an address
		pause = min(max(time.Since(r.began), lookEvery), askEvery)
	}
	r.failure, r.askAt = nil, time.Now().Add(pause)
	r.backoff.Reset()
}

func (r *tracking) fail(what string, err error) {
	if r.failure == nil {
		r.failingSince = time.Now()
	}
	r.failure = unavailable(what, err)
	r.askAt = time.Now().Add(r.retryDelay())
}

func anyFiles(fs.FS) error { return nil }

// retryDelay is short while the node starts, or waits for the answer.
func (r *tracking) retryDelay() time.Duration {
	if (r.recalled || r.described) && time.Since(r.began) > startingFor {
		return time.Minute
	}
	return r.backoff.Next()
}

// publish provides the values that are known and have changed.
func (r *tracking) publish(ctx context.Context) {
	instance := r.record.Instance
	if r.platform == nil || *r.platform != instance.Platform {
		r.platform = new(instance.Platform)
		r.out.Platform.Provide(ctx, instance.Platform)
		if instance.Platform != config.Metal {
			r.Say("this machine is on " + string(instance.Platform))
		}
	}
	known := r.recalled || r.described || instance.Platform == config.Metal
	if known && (r.instance == nil || !sameRecords(record{Instance: *r.instance}, record{Instance: instance})) {
		r.instance = &instance
		r.out.Instance.Provide(ctx, instance)
		if len(instance.Ignored) > 0 {
			r.Say("ignored, of what " + string(instance.Platform) + " says: " + strings.Join(instance.Ignored, "; "))
		}
	}
	r.change(func(s *shared) { s.detected, s.instance = true, instance })
}

func (r *tracking) store(ctx context.Context) error {
	if r.unread || r.stored != nil && sameRecords(*r.stored, r.record) {
		return nil
	}
	if err := saveRecord(ctx, r.Boot, r.record); err != nil {
		return reason.SystemDiskFailed.New("cannot save " + RecordFile + ": " + err.Error())
	}
	r.stored = new(r.record)
	return nil
}

// sameRecords compares them as they are stored.
func sameRecords(a, b record) bool {
	first, _ := recordFormat.Encode(a) // no part of a record can fail
	second, _ := recordFormat.Encode(b)
	return bytes.Equal(first, second)
}

// report shows a failure as trouble if a new machine waits for it. To any other node it is only a warning.
func (r *tracking) report(ctx context.Context, storeErr error) {
	failure := cmp.Or(storeErr, r.failure)
	var trouble error
	var warning string
	switch {
	case failure == nil:
	case !r.recalled && !r.current().settled:
		trouble = failure
	case storeErr != nil || time.Since(r.failingSince) >= startingFor:
		warning = failure.Error()
	}
	graph.Trouble(ctx, trouble)
	graph.Describe(ctx, warning)
}
