package volumebackup

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubeclient"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/storage/bucket"
)

// Name is the name of the service. What goes wrong in it is a warning, and does not make a node unhealthy.
const Name = "volume-backups"

// recountEvery is about the least time between two listings that changes to claims and volumes cause.
const recountEvery = 5 * time.Second

// Outputs are the values that this package's service provides to the graph.
type Outputs struct {
	Backups *graph.Value[*Backups]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{Backups: graph.NewValue[*Backups]("backups of volumes")}
}

// Backups is a controller's part in the backups of volumes.
type Backups struct {
	cluster  cluster
	states   stateTaker
	settings config.Backups

	mu sync.Mutex
	// lead is nil while another controller leads etcd.
	lead *lead
}

func (b *Backups) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

// Driver is the service "volume-backups". It runs on every controller.
type Driver struct {
	States      *graph.Value[*backup.Source]
	MemberCache *graph.Value[*membership.Cache]
	Peers       *graph.Value[*peerapi.Node]
	Etcd        *graph.Value[etcd.Member]
	PKI         *graph.Value[pki.PKI]
	Settings    *graph.Value[config.Backups]
	Proxy       *graph.Value[nodeconfig.Proxy]

	Backups *graph.Value[*Backups]
}

// Service declares the service for the graph.
func (d Driver) Service() graph.Service {
	return graph.Service{
		Name:        Name,
		Description: "Adds the local volumes to backups, and prunes the bucket",
		Reason:      reason.VolumeBackupsFailing,
		Needs:       graph.Keys(d.States, d.MemberCache, d.Peers, d.Etcd, d.PKI, d.Settings, d.Proxy),
		Provides:    graph.Keys(d.Backups),
		Run:         d.run,
	}
}

func (d Driver) run(ctx context.Context) error {
	cache, cas := d.MemberCache.Get(ctx), d.PKI.Get(ctx)
	connect := func() (*kubeclient.Client, error) { return kubeclient.New(cas, kubecerts.BackupsUser, cache.View()) }
	b := &Backups{
		states:   d.States.Get(ctx),
		settings: d.Settings.Get(ctx),
		cluster: cluster{
			members:   func() membership.List { return cache.View().List },
			inventory: func(ctx context.Context) (inventory, error) { return inventoryFrom(ctx, connect) },
			capture:   d.Peers.Get(ctx).Capture,
		},
	}
	d.Backups.Provide(ctx, b)
	for awaitView(ctx, cache, func(v membership.View) bool { return v.Leader == v.Self }) {
		if err := d.lead(ctx, b, connect); err != nil {
			return err
		}
	}
	return nil
}

func inventoryFrom(ctx context.Context, connect func() (*kubeclient.Client, error)) (inventory, error) {
	api, err := connect()
	if err != nil {
		return inventory{}, err
	}
	defer api.Close()
	found, _, err := takeInventory(ctx, api)
	return found, err
}

// awaitView reports false if ctx ends first.
func awaitView(ctx context.Context, cache *membership.Cache, wanted func(membership.View) bool) bool {
	for v := range cache.Views(ctx) {
		if wanted(v) {
			break
		}
	}
	return ctx.Err() == nil
}

// lead does the leader's work until another controller leads. An election that changes nothing interrupts no upload.
func (d Driver) lead(ctx context.Context, b *Backups, connect func() (*kubeclient.Client, error)) error {
	b.update(func() { b.lead = &lead{} })
	defer b.update(func() { b.lead = nil })
	cache := d.MemberCache.Get(ctx)
	ctx, end := context.WithCancel(ctx)
	defer end()
	work, ctx := errgroup.WithContext(ctx)
	work.Go(func() error {
		return contain(func() error { return b.followVolumes(ctx, cache, connect) })
	})
	if whyUnscheduled(b.settings) == "" {
		work.Go(func() error {
			return contain(func() error { return d.keepBucket(ctx, b) })
		})
	}
	awaitView(ctx, cache, func(v membership.View) bool { return v.Leader != v.Self && v.Leader != "" })
	end()
	return work.Wait()
}

// followVolumes keeps the report's list of volumes up to date.
func (b *Backups) followVolumes(
	ctx context.Context, cache *membership.Cache, connect func() (*kubeclient.Client, error),
) error {
	backoff := retry.Backoff{First: recountEvery, Max: time.Minute}
	for awaitView(ctx, cache, func(v membership.View) bool { return v.Active != "" }) {
		err := b.recount(ctx, connect)
		if err == nil {
			backoff.Reset()
		} else if ctx.Err() == nil {
			graph.Log(ctx).Info("the list of volumes may be out of date", "error", err)
		}
		backoff.Wait(ctx)
	}
	return nil
}

// recount lists the volumes, and waits until they have changed.
func (b *Backups) recount(ctx context.Context, connect func() (*kubeclient.Client, error)) error {
	api, err := connect()
	if err != nil {
		return err
	}
	defer api.Close()
	found, at, err := takeInventory(ctx, api)
	if err != nil {
		return err
	}
	b.update(func() { b.lead.found = found })
	return api.AwaitStorageChange(ctx, at)
}

func (d Driver) keepBucket(ctx context.Context, b *Backups) error {
	publish := func(last outcome) { b.update(func() { b.lead.last = last }) }
	store, err := bucket.Open(*b.settings.S3, backup.ProxyFunc(d.Proxy.Get(ctx)))
	if err != nil {
		publish(outcome{err: err})
		return nil // It is a warning, and only a change of the settings can mend it.
	}
	defer store.Close()
	client, err := d.Etcd.Get(ctx).Dial()
	if err != nil {
		return err
	}
	defer client.Close()
	k := &keeper{
		cluster:  b.cluster,
		states:   d.States.Get(ctx),
		etcd:     client,
		bucket:   store,
		settings: b.settings,
		receipt:  layout.BackupReceipt,
		log:      graph.Log(ctx),
		publish:  publish,
		patience: roundLimit,
		backoff:  retry.Backoff{First: time.Minute, Max: time.Hour},
		since:    time.Now(),
	}
	return k.run(ctx)
}
