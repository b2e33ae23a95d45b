package addons

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// The states of an add-on.
const (
	applied = "applied"
	waiting = "waiting"
	failed  = "failed"
)

const beingApplied = "it is being applied"

// An applier applies add-ons, and removes what is dropped from them.
type applier struct {
	client client
	store  *store
	log    *slog.Logger
	// timeout is the time for each add-on, so that one which hangs leaves the others theirs.
	timeout time.Duration
	// inForce returns the revision to keep, which may change during a round.
	inForce func() int64
	// fetch returns a manifest that is stored in pieces.
	fetch func(ctx context.Context, revision int64, addon string) (string, error)

	// addons are those of this revision, each after those that it needs.
	revision int64
	addons   []addon
	settled  map[config.ObjectName]settled
}

// A round is one pass over all add-ons.
type round struct {
	inventory *inventory
	// blind says that the inventory could not be read. Nothing is then run that must run only once.
	blind  bool
	lists  *listing
	states []kubelink.Addon
	// complete has the add-ons of which the apiserver has taken every object.
	complete map[string]bool
}

// report records an add-on's state. The worst state wins, and of equally bad ones the first.
func (r *round) report(name, state, detail string) {
	next := kubelink.Addon{Name: name, State: state, Detail: detail}
	i := slices.IndexFunc(r.states, func(a kubelink.Addon) bool { return a.Name == name })
	switch {
	case i < 0:
		r.states = append(r.states, next)
	case r.states[i].State == applied, r.states[i].State == waiting && state == failed:
		r.states[i] = next
	}
}

// applyAll makes one round. What concerns no one add-on is reported under the name of the inventory.
func (ap *applier) applyAll(ctx context.Context, d kubelink.Declared) []kubelink.Addon {
	if err := ap.load(ctx, d); err != nil { // With a manifest missing, its objects would seem to be dropped.
		return []kubelink.Addon{{Name: inventoryName, State: waiting, Detail: fmt.Sprintf("%.500v", err)}}
	}
	r := &round{complete: map[string]bool{}, lists: ap.client.newListing()}
	loadErr := ap.withTimeout(ctx, func(ctx context.Context) (err error) {
		r.inventory, err = ap.store.load(ctx)
		return err
	})
	if loadErr != nil { // Add-ons are applied all the same, and the ConfigMap is left as it is.
		r.inventory, r.blind = newInventory(), true
	}
	save := func(ctx context.Context) error { return ap.store.save(ctx, r.inventory) }
	saving := loadErr == nil
	for _, a := range ap.addons {
		ap.applyAddon(ctx, r, a)
		if saving && ap.store.hasUnsaved() { // What was created is saved now, since the next add-on may take long.
			saving = ap.withTimeout(ctx, save) == nil // the round's last save reports a failure
		}
	}
	if loadErr != nil {
		r.report(inventoryName, failed, loadErr.Error())
		return r.states
	}
	prune := func(ctx context.Context) error { return ap.prune(ctx, r, d.Consent) }
	if err := ap.withTimeout(ctx, prune); err != nil {
		r.report(inventoryName, failed, err.Error())
	}
	if r.inventory.stored == nil && len(ap.addons)+len(r.inventory.records) == 0 {
		return r.states // a cluster that has never had an add-on needs no ConfigMap
	}
	r.inventory.revision = d.Revision
	r.inventory.forgetReleasesBut(ap.addons)
	if err := ap.withTimeout(ctx, save); err != nil {
		r.report(inventoryName, failed, err.Error())
	}
	return r.states
}

// load makes addons those of a revision. It reads only the manifests that have changed.
func (ap *applier) load(ctx context.Context, d kubelink.Declared) error {
	if d.Revision == ap.revision {
		return nil
	}
	var addons []addon
	for _, declared := range config.InOrder(d.Addons) {
		a, err := ap.loadAddon(ctx, d, declared)
		if err != nil {
			return fmt.Errorf("get the manifest of %s: %w", declared.Name, err)
		}
		addons = append(addons, a)
	}
	ap.revision, ap.addons = d.Revision, addons
	sources := map[source]bool{}
	for _, a := range addons {
		for _, o := range a.all() {
			sources[source{a.Name, o.digest}] = true
		}
	}
	if ap.settled == nil {
		ap.settled = map[config.ObjectName]settled{}
	}
	// What several documents name is applied again from all of them, so that the last one still wins.
	maps.DeleteFunc(ap.settled, func(_ config.ObjectName, s settled) bool {
		return len(s.from) > 1 || !sources[s.from[0]]
	})
	return nil
}

func (ap *applier) loadAddon(ctx context.Context, d kubelink.Declared, declared config.Addon) (addon, error) {
	id, stored := d.Stored[declared.Name]
	if !stored {
		id = digestOf([]byte(declared.Manifest))
	}
	for _, known := range ap.addons {
		if known.Name == declared.Name && known.id == id {
			known.Needs, known.Force = declared.Needs, declared.Force
			return known, nil
		}
	}
	if stored {
		err := ap.withTimeout(ctx, func(ctx context.Context) (err error) {
			declared.Manifest, err = ap.fetch(ctx, d.Revision, declared.Name)
			return err
		})
		if err != nil {
			return addon{}, err
		}
	}
	return read(declared, id), nil
}

func (ap *applier) withTimeout(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, ap.timeout)
	defer cancel()
	return step(ctx)
}

// applyAddon takes an add-on as far as it can go in this round.
func (ap *applier) applyAddon(ctx context.Context, r *round, a addon) {
	if a.unreadable != nil {
		r.report(a.Name, failed, fmt.Sprintf("its manifest cannot be read: %.500v", a.unreadable))
		return
	}
	for _, name := range a.Needs {
		if !slices.Contains(r.states, kubelink.Addon{Name: name, State: applied}) {
			r.report(a.Name, waiting, "it needs "+name)
			return
		}
	}
	ctx, cancel := context.WithTimeout(ctx, ap.timeout)
	defer cancel()
	r.report(a.Name, applied, "")
	p := &pass{applier: ap, round: r, addon: a, down: map[string]bool{}}
	p.run(ctx)
}
