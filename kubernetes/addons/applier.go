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

// A keeper applies add-ons, and removes what is dropped from them.
type keeper struct {
	client client
	ledger *ledger
	log    *slog.Logger
	// patience is the time for each add-on, so that one which hangs leaves the others theirs.
	patience time.Duration
	// inForce returns the revision to keep, which may change during a round.
	inForce func() int64

	// addons and settled belong to this revision.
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
	// whole has the add-ons of which the apiserver has taken every object.
	whole map[string]bool
}

// tell adds a state, or puts it in the place of a better one.
func (r *round) tell(name, state, detail string) {
	next := kubelink.Addon{Name: name, State: state, Detail: detail}
	i := slices.IndexFunc(r.states, func(a kubelink.Addon) bool { return a.Name == name })
	switch {
	case i < 0:
		r.states = append(r.states, next)
	case r.states[i].State == applied, r.states[i].State == waiting && state == failed:
		r.states[i] = next
	}
}

// keep makes one round. What concerns no one add-on is reported under the name of the inventory.
func (k *keeper) keep(ctx context.Context, d kubelink.Declared) []kubelink.Addon {
	if d.Revision != k.revision {
		k.revision, k.addons, k.settled = d.Revision, read(d.Addons), map[config.ObjectName]settled{}
	}
	r := &round{whole: map[string]bool{}}
	loadErr := k.inTime(ctx, func(ctx context.Context) (err error) {
		r.inventory, err = k.ledger.load(ctx)
		return err
	})
	if loadErr != nil { // add-ons are applied all the same, and the ConfigMap is left as it is
		r.inventory = &inventory{records: map[config.ObjectName]record{}}
	}
	save := func(ctx context.Context) error { return k.ledger.save(ctx, r.inventory) }
	saving := loadErr == nil
	for _, a := range k.addons {
		k.applyAddon(ctx, r, a)
		if saving && k.ledger.behind() { // the next add-on may take long
			saving = k.inTime(ctx, save) == nil // the round's last save reports a failure
		}
	}
	if loadErr != nil {
		r.tell(inventoryName, failed, loadErr.Error())
		return r.states
	}
	if err := k.inTime(ctx, func(ctx context.Context) error { return k.prune(ctx, r, d.Consent) }); err != nil {
		r.tell(inventoryName, failed, err.Error())
	}
	if r.inventory.stored == nil && len(k.addons)+len(r.inventory.records) == 0 {
		return r.states // a cluster that has never had an add-on needs no ConfigMap
	}
	r.inventory.revision = d.Revision
	if err := k.inTime(ctx, save); err != nil {
		r.tell(inventoryName, failed, err.Error())
	}
	return r.states
}

func (k *keeper) inTime(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, k.patience)
	defer cancel()
	return step(ctx)
}

// applyAddon goes on past an object that fails, and tells of the first.
func (k *keeper) applyAddon(ctx context.Context, r *round, a addon) {
	if a.unreadable != nil {
		r.tell(a.Name, failed, fmt.Sprintf("its manifest cannot be read: %.500v", a.unreadable))
		return
	}
	for _, name := range a.Needs {
		if !slices.Contains(r.states, kubelink.Addon{Name: name, State: applied}) {
			r.tell(a.Name, waiting, "it needs "+name)
			return
		}
	}
	ctx, cancel := context.WithTimeout(ctx, k.patience)
	defer cancel()
	r.tell(a.Name, applied, "")
	whole, stale := true, false
	for _, o := range a.objects {
		live, err := k.applyObject(ctx, r.inventory, o, a.Force)
		state, detail := outcome(o, live, err)
		r.tell(a.Name, state, detail)
		whole, stale = whole && err == nil, stale || meta.IsNoMatchError(err)
	}
	r.whole[a.Name] = whole
	if stale {
		k.client.mapper.Reset()
	}
}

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
		return failed, fmt.Sprintf(
			"%s: %.500v; put quotes around a number, and around a word such as yes or off",
			name,
			cause,
		)
	case err != nil:
		return failed, fmt.Sprintf("%s: %.500v", name, cause)
	case !available(live):
		return waiting, name + " is not available yet"
	}
	return applied, ""
}

func (k *keeper) applyObject(ctx context.Context, inv *inventory, o *unstructured.Unstructured, force bool) (
	*unstructured.Unstructured, error,
) {
	p, err := k.client.locate(nameAsWritten(o), o.GroupVersionKind().Version)
	if err != nil {
		return nil, err
	}
	last := k.settled[p.name]
	if slices.Contains(last.from, o) {
		live, err := k.client.at(p).Get(ctx, p.name.Name, metav1.GetOptions{})
		if err == nil && fingerprint(o, live) == last.fingerprint {
			inv.note(record{ObjectName: p.name, UID: live.GetUID()})
			return live, nil
		}
		last = settled{}
		delete(k.settled, p.name)
	}
	live, created, err := k.client.apply(ctx, p, o, force)
	if err != nil {
		return nil, err
	}
	k.settled[p.name] = settled{fingerprint(o, live), append(last.from, o)}
	r := record{ObjectName: p.name, UID: live.GetUID(), Created: created}
	inv.note(r)
	if created {
		k.ledger.noteCreated(r)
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
