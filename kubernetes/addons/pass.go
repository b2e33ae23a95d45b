package addons

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/keelson-os/keelson/base/retry"
)

// establishTime is how long a round waits for new definitions to be served. With several apiservers, each waits five
// seconds before it serves one.
const establishTime = 8 * time.Second

// A pass is one add-on's part of a round.
type pass struct {
	*applier
	*round
	addon addon
	// down has the custom kinds whose webhook has not answered. Each further try might take its whole timeout.
	// Built-in kinds are always tried, since the next object may be the one that brings the webhook back.
	down map[string]bool
	// stale says that a kind was not known, and wrote that an object has been applied.
	stale, wrote bool
}

// settled is how an object was after it was last applied. While it stays so it is not applied again, which would
// fill the audit log.
type settled struct {
	// from has the documents that were applied. Several add-ons may name one object, such as a Namespace.
	from []source
	// While it has this resourceVersion, it need not even be read.
	resourceVersion string
	fingerprint     [sha256.Size]byte
	available       bool
}

type source struct{ addon, digest string }

// A notYet is an error for which an add-on waits, and does not fail.
type notYet string

func (e notYet) Error() string { return string(e) }

func (p *pass) run(ctx context.Context) {
	if p.applyObjects(ctx, p.addon.first) && p.runHooks(ctx, beforeObjects) && p.applyObjects(ctx, p.addon.objects) {
		p.complete[p.addon.Name] = true
		p.runHooks(ctx, afterObjects)
	}
	if p.stale { // The kind may exist by the next round.
		p.client.mapper.Reset()
	}
}

// applyObjects goes on past an object that fails, and reports the first. It returns whether the apiserver has taken
// all of them, and serves the kinds that they define.
func (p *pass) applyObjects(ctx context.Context, objects []*object) bool {
	complete := true
	var definitions []*object
	for _, o := range objects {
		isDefinition := o.name.Kind+"."+o.name.Group == definitionKind
		if !isDefinition && len(definitions) > 0 {
			complete, definitions = p.awaitDefinitions(ctx, definitions) && complete, nil
		}
		ready, err := p.applyObject(ctx, o)
		switch {
		case err != nil && ctx.Err() != nil && p.wrote: // The next round goes on from here.
			p.report(p.addon.Name, waiting, beingApplied)
			return false
		case err != nil:
			p.reportError(o, err)
			complete = false
		case !ready && isDefinition:
			definitions = append(definitions, o)
		case !ready:
			p.report(p.addon.Name, waiting, o.String()+" is not available yet"+p.whyNoPods(ctx, o))
		}
		if ctx.Err() != nil && err != nil {
			return false
		}
	}
	return p.awaitDefinitions(ctx, definitions) && complete
}

// awaitDefinitions reports whether the apiserver has come to serve them all.
func (p *pass) awaitDefinitions(ctx context.Context, definitions []*object) bool {
	if len(definitions) == 0 {
		return true
	}
	defer p.client.mapper.Reset()
	for range retry.PollFor(ctx, 100*time.Millisecond, establishTime) {
		for len(definitions) > 0 {
			_, live, err := p.client.find(ctx, definitions[0].name)
			if err != nil || live == nil || !available(live) {
				break
			}
			definitions = definitions[1:]
		}
		if len(definitions) == 0 {
			return true
		}
	}
	p.report(p.addon.Name, waiting, definitions[0].String()+" is not established yet")
	return false
}

func (p *pass) reportError(o *object, err error) {
	p.stale = p.stale || meta.IsNoMatchError(err)
	if webhookIsDown(err) && !scheme.Scheme.IsGroupRegistered(o.name.Group) {
		p.down[o.name.Kind] = true
	}
	state, detail := outcome(o, p.addon.Name, err)
	p.report(p.addon.Name, state, detail)
}

// outcome returns what an error about an object means for its add-on. The detail quotes none of the object's values.
func outcome(o *object, addon string, err error) (state, detail string) {
	name := o.String()
	if _, ok := errors.AsType[notYet](err); ok {
		return waiting, fmt.Sprintf("%s: %v", name, err)
	}
	if meta.IsNoMatchError(err) {
		return waiting, name + ": the apiserver has no such kind yet"
	}
	if own, ok := errors.AsType[refusal](err); ok {
		return failed, fmt.Sprintf("%s: %v", name, own)
	}
	content, decodeErr := o.content(addon)
	if decodeErr != nil {
		return failed, fmt.Sprintf("%s: %v", name, decodeErr)
	}
	cause := withoutValues(err.Error(), content)
	switch {
	case webhookIsDown(err):
		return waiting, fmt.Sprintf("%s: its webhook does not answer yet: %.500v", name, cause)
	case apierrors.IsConflict(err):
		return failed, fmt.Sprintf("%s: %.500v; set force to take it back", name, cause)
	case o.name.Kind == "Secret": // the error may quote it
		return failed, name + " was refused: " + cmp.Or(string(apierrors.ReasonForError(err)), "it is not valid")
	case strings.Contains(err.Error(), "expected string, got"): // server-side apply has no code for it
		const hint = "put quotes around a number, and around a word such as yes or off"
		return failed, fmt.Sprintf("%s: %.500v; %s", name, cause, hint)
	}
	return failed, fmt.Sprintf("%s: %.500v", name, cause)
}

// A refusal is an error of the applier's own, which holds names and no values.
type refusal string

func (e refusal) Error() string { return string(e) }

// webhookIsDown goes by the apiserver's wording, since it gives these errors no code of their own.
func webhookIsDown(err error) bool {
	text := err.Error()
	return apierrors.IsInternalError(err) &&
		(strings.Contains(text, "failed calling webhook") || strings.Contains(text, "conversion webhook for"))
}

// applyObject applies an object unless it has settled, and records it. ready says that it is available.
func (p *pass) applyObject(ctx context.Context, o *object) (ready bool, err error) {
	at, err := p.client.locate(o.name, o.version)
	if err != nil {
		return false, err
	}
	switch {
	case o.ends && p.blind:
		return false, errBlind
	case o.ends && p.inventory.records[at.name].Ran == o.digest:
		return true, nil
	case o.handling.CreateOnly:
		return p.createIfMissing(ctx, at, o)
	}
	if started, err := p.noteIfStarted(ctx, at, o); started || err != nil {
		return started, err
	}
	last := p.settled[at.name]
	if !slices.Contains(last.from, source{p.addon.Name, o.digest}) {
		return p.write(ctx, at, o)
	}
	if listed := p.lists.labelled(ctx, at); listed != nil && listed.ResourceVersion == last.resourceVersion && !o.ends {
		p.inventory.note(record{ObjectName: at.name, UID: listed.UID})
		return last.available, nil
	}
	live, err := p.client.get(ctx, at)
	if err != nil {
		return false, err
	}
	content, err := o.content(p.addon.Name)
	if err != nil {
		return false, err
	}
	if live == nil || fingerprint(content, live) != last.fingerprint {
		delete(p.settled, at.name)
		return p.write(ctx, at, o)
	}
	last.resourceVersion, last.available = live.GetResourceVersion(), available(live)
	p.settled[at.name] = last
	p.note(at, o, live, false)
	return last.available, nil
}

func (p *pass) createIfMissing(ctx context.Context, at place, o *object) (ready bool, err error) {
	live, err := p.lists.find(ctx, at)
	if err != nil {
		return false, err
	}
	if live == nil {
		return p.write(ctx, at, o)
	}
	p.inventory.note(record{ObjectName: at.name, UID: live.UID})
	return true, nil
}

func (p *pass) write(ctx context.Context, at place, o *object) (ready bool, err error) {
	if p.down[o.name.Kind] {
		return false, notYet("its webhook does not answer yet")
	}
	content, err := o.content(p.addon.Name)
	if err != nil {
		return false, err
	}
	if err := p.client.yield(ctx, at, content); err != nil {
		return false, err
	}
	live, created, err := p.client.apply(ctx, at, content, p.addon.Force)
	if o.ends && runsPods(content) && apierrors.IsInvalid(err) {
		live, created, err = p.replace(ctx, at, content, err)
	}
	if err != nil {
		return false, err
	}
	p.wrote = true
	p.settled[at.name] = settled{
		from:            append(p.settled[at.name].from, source{p.addon.Name, o.digest}),
		resourceVersion: live.GetResourceVersion(),
		fingerprint:     fingerprint(content, live),
		available:       available(live),
	}
	p.note(at, o, live, created)
	return available(live), nil
}

// note records an object that is as its manifest has it.
func (p *pass) note(at place, o *object, live *unstructured.Unstructured, created bool) {
	p.inventory.note(record{ObjectName: at.name, UID: live.GetUID(), Created: created})
	r := p.inventory.records[at.name]
	r.From, r.Ran = "", ""
	if o.ends {
		r.From = o.digest
	}
	if o.ends && hasHadItsRun(live) {
		r.Ran = o.digest
	}
	p.inventory.records[at.name] = r
	if created || r.Ran != "" {
		p.store.noteUnsaved(r)
	}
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
