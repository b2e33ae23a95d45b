package addons

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// The states of an add-on.
const (
	applied = "applied"
	waiting = "waiting"
	failed  = "failed"
)

// An applier applies add-ons, and removes what is dropped from them.
type applier struct {
	client client
	store  *store
	log    *slog.Logger
	// timeout is the time for each add-on, so that one which hangs leaves the others theirs.
	timeout time.Duration
	// inForce returns the revision to keep, which may change during a round.
	inForce func() int64

	// addons and settled belong to this revision, and are made anew when it changes.
	revision int64
	addons   []addon
	settled  map[config.ObjectName]settled
}

// settled is how an object was after it was last applied. While it stays so it is not applied again, which would
// fill the audit log.
type settled struct {
	fingerprint [sha256.Size]byte
	// from has the documents that were applied. Several add-ons may name one object, such as a Namespace.
	from []*unstructured.Unstructured
}

// A round is one pass over all add-ons.
type round struct {
	inventory *inventory
	states    []kubelink.Addon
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
	if d.Revision != ap.revision {
		ap.revision, ap.addons, ap.settled = d.Revision, read(d.Addons), map[config.ObjectName]settled{}
	}
	r := &round{complete: map[string]bool{}}
	loadErr := ap.withTimeout(ctx, func(ctx context.Context) (err error) {
		r.inventory, err = ap.store.load(ctx)
		return err
	})
	if loadErr != nil { // Add-ons are applied all the same, and the ConfigMap is left as it is.
		r.inventory = &inventory{records: map[config.ObjectName]record{}}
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
	if err := ap.withTimeout(ctx, save); err != nil {
		r.report(inventoryName, failed, err.Error())
	}
	return r.states
}

func (ap *applier) withTimeout(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, ap.timeout)
	defer cancel()
	return step(ctx)
}

// applyAddon goes on past an object that fails, and reports the first.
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
	complete, stale := true, false
	for _, o := range a.objects {
		live, err := ap.applyObject(ctx, r.inventory, o, a.Force)
		state, detail := outcome(o, live, err)
		r.report(a.Name, state, detail)
		complete = complete && err == nil
		stale = stale || meta.IsNoMatchError(err)
	}
	r.complete[a.Name] = complete
	if stale { // The kind may exist by the next round.
		ap.client.mapper.Reset()
	}
}

// outcome returns what applying an object means for its add-on. The detail quotes none of the object's values.
func outcome(o, live *unstructured.Unstructured, err error) (state, detail string) {
	name := o.GetKind() + " " + o.GetName()
	cause := withoutValues(fmt.Sprint(err), o)
	switch {
	case meta.IsNoMatchError(err):
		return waiting, name + ": the apiserver has no such kind yet"
	case apierrors.IsConflict(err):
		return failed, fmt.Sprintf("%s: %.500v; set force to take it back", name, cause)
	case err != nil && o.GetKind() == "Secret": // the error may quote it
		return failed, name + " was refused: " + cmp.Or(string(apierrors.ReasonForError(err)), "it is not valid")
	case err != nil && strings.Contains(err.Error(), "expected string, got"): // server-side apply has no code for it
		const hint = "put quotes around a number, and around a word such as yes or off"
		return failed, fmt.Sprintf("%s: %.500v; %s", name, cause, hint)
	case err != nil:
		return failed, fmt.Sprintf("%s: %.500v", name, cause)
	case !available(live):
		return waiting, name + " is not available yet"
	}
	return applied, ""
}

// applyObject applies an object unless it has settled, records it in the inventory, and returns it as it is then.
func (ap *applier) applyObject(
	ctx context.Context, inv *inventory, o *unstructured.Unstructured, force bool,
) (*unstructured.Unstructured, error) {
	p, err := ap.client.locate(nameAsWritten(o), o.GroupVersionKind().Version)
	if err != nil {
		return nil, err
	}
	last := ap.settled[p.name]
	if slices.Contains(last.from, o) {
		live, err := ap.client.at(p).Get(ctx, p.name.Name, metav1.GetOptions{})
		if err == nil && fingerprint(o, live) == last.fingerprint {
			inv.note(record{ObjectName: p.name, UID: live.GetUID()})
			return live, nil
		}
		last = settled{}
		delete(ap.settled, p.name)
	}
	live, created, err := ap.client.apply(ctx, p, o, force)
	if err != nil {
		return nil, err
	}
	ap.settled[p.name] = settled{fingerprint(o, live), append(last.from, o)}
	r := record{ObjectName: p.name, UID: live.GetUID(), Created: created}
	inv.note(r)
	if created {
		ap.store.noteCreated(r)
	}
	return live, nil
}

// fingerprint covers all of a live object that applying o could change.
func fingerprint(o, live *unstructured.Unstructured) [sha256.Size]byte {
	live = live.DeepCopy()
	live.SetResourceVersion("")
	live.SetManagedFields(nil)
	if o.Object["status"] == nil {
		delete(live.Object, "status")
	}
	data, _ := live.MarshalJSON() // it came from JSON
	return sha256.Sum256(data)
}
