package addons

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
)

// runAnnotation ties a hook's object to one run, so that a controller which takes over waits for it, and does not
// start it again.
const runAnnotation = "keelson.io/hook-run"

// A stage is how far a release has come.
type stage string

const (
	beforeObjects stage = "pre"
	afterObjects  stage = "post"
	released      stage = "done"
)

// A release is the state of an add-on's hooks for one manifest. It is saved before each hook starts.
type release struct {
	// Manifest is the manifest's ID.
	Manifest string `json:"manifest"`
	// Upgrade says that an earlier manifest has been installed to the end.
	Upgrade bool  `json:"upgrade,omitempty"`
	Stage   stage `json:"stage"`
	// Run is random, and new for each stage and each retry. Passed counts that run's hooks that have succeeded.
	Run    string `json:"run,omitempty"`
	Passed int    `json:"passed,omitempty"`
	// Failed says that the next hook has failed. The stage runs again once the inventory's failure is removed.
	Failed bool `json:"failed,omitempty"`
}

// toward returns the release to go on with for a manifest. retry says that no failure is noted for the add-on.
func (r release) toward(manifest string, retry bool) release {
	switch {
	case r.Manifest != manifest:
		return release{Manifest: manifest, Upgrade: r.Upgrade || r.Stage == released, Stage: beforeObjects}
	case r.Failed && retry:
		return r.at(r.Stage)
	}
	return r
}

func (r release) at(s stage) release {
	return release{Manifest: r.Manifest, Upgrade: r.Upgrade, Stage: s}
}

func (r release) next() release {
	if r.Stage == beforeObjects {
		return r.at(afterObjects)
	}
	return r.at(released)
}

func (r release) event() string {
	switch {
	case r.Stage == beforeObjects && r.Upgrade:
		return config.PreUpgrade
	case r.Stage == beforeObjects:
		return config.PreInstall
	case r.Upgrade:
		return config.PostUpgrade
	}
	return config.PostInstall
}

// forgetReleasesBut makes an add-on that is dropped and added again a new install.
func (inv *inventory) forgetReleasesBut(addons []addon) {
	dropped := func(name string) bool {
		return !slices.ContainsFunc(addons, func(a addon) bool { return a.Name == name })
	}
	maps.DeleteFunc(inv.releases, func(name string, _ release) bool { return dropped(name) })
	maps.DeleteFunc(inv.failures, func(name, _ string) bool { return dropped(name) })
}

// runHooks takes the hooks of a stage as far as they can go without waiting, and reports whether they have all passed.
func (p *pass) runHooks(ctx context.Context, s stage) bool {
	name := p.addon.Name
	if p.blind && len(p.addon.hooks) > 0 {
		p.reportError(p.addon.hooks[0], errBlind)
		return false
	}
	r := p.inventory.releases[name].toward(p.addon.id, p.inventory.failures[name] == "")
	if !r.Failed {
		delete(p.inventory.failures, name)
	}
	p.inventory.releases[name] = r
	if r.Stage != s {
		return true
	}
	hooks := slices.DeleteFunc(slices.Clone(p.addon.hooks), func(o *object) bool {
		return !slices.Contains(o.handling.Hooks, r.event())
	})
	if len(hooks) == 0 {
		p.inventory.releases[name] = r.next()
		return true
	}
	r, ended := p.advance(ctx, r, hooks)
	if !ended {
		return false
	}
	if r.Failed {
		const format = "%s; to run its hooks again: keelson kubectl -n kube-system annotate configmap %s %s-"
		p.report(name, failed, fmt.Sprintf(format, p.inventory.failures[name], inventoryName, failedHookPrefix+name))
	}
	return p.cleanUp(ctx, r, hooks) && !r.Failed && p.saveRelease(ctx, r.next())
}

// advance runs hooks one after another. It reports whether the last has passed, or one has failed.
func (p *pass) advance(ctx context.Context, r release, hooks []*object) (release, bool) {
	if r.Run == "" {
		if r.Run = rand.Text(); !p.saveRelease(ctx, r) {
			return r, false
		}
	}
	for r.Passed < len(hooks) && !r.Failed {
		hook := hooks[r.Passed]
		what := fmt.Sprintf("its %s hook %s", r.event(), hook)
		live, err := p.startHook(ctx, hook, r.Run)
		if err != nil {
			p.reportError(hook, err)
			return r, false
		}
		finished, failure := result(live)
		switch {
		case !finished:
			p.report(p.addon.Name, waiting, what+" has not finished yet"+p.whyNoPods(ctx, hook))
			return r, false
		case failure != "":
			r.Failed = true
			p.inventory.failures[p.addon.Name] = fmt.Sprintf("%s failed: %.200s", what, failure)
			p.log.Warn(p.addon.Name + ": " + p.inventory.failures[p.addon.Name])
		default:
			r.Passed++
			p.log.Info(fmt.Sprintf("%s: %s has passed", p.addon.Name, what))
		}
		if !p.saveRelease(ctx, r) {
			return r, false
		}
	}
	return r, true
}

func (p *pass) saveRelease(ctx context.Context, r release) bool {
	p.inventory.releases[p.addon.Name] = r
	err := p.store.save(ctx, p.inventory)
	if err != nil {
		p.report(p.addon.Name, waiting, fmt.Sprintf("its hooks wait: %.500v", err))
	}
	return err == nil
}

// startHook creates a hook's object unless this run has done so, and returns it.
func (p *pass) startHook(ctx context.Context, hook *object, run string) (*unstructured.Unstructured, error) {
	c := p.client
	at, err := c.locate(hook.name, hook.version)
	if err != nil {
		return nil, err
	}
	old, err := c.get(ctx, at)
	if err != nil || old != nil && old.GetAnnotations()[runAnnotation] == run {
		return old, err
	}
	if p.inForce() != p.revision {
		return nil, notYet("the configuration or the active controller has changed")
	}
	if old != nil {
		if err := p.makeWay(ctx, at, hook, old); err != nil {
			return nil, err
		}
	}
	content, err := hook.content(p.addon.Name)
	if err != nil {
		return nil, err
	}
	if err := unstructured.SetNestedField(content.Object, run, "metadata", "annotations", runAnnotation); err != nil {
		return nil, err
	}
	if kindOfObject(content) == jobKind { // With its TTL it might be gone before a round has seen how it ended.
		unstructured.RemoveNestedField(content.Object, "spec", "ttlSecondsAfterFinished")
	}
	if err := c.yield(ctx, at, content); err != nil {
		return nil, err
	}
	live, _, err := c.apply(ctx, at, content, p.addon.Force)
	if err == nil && kindOfObject(live) == definitionKind {
		p.awaitDefinitions(ctx, []*object{hook})
	}
	return live, err
}

// makeWay deletes the object of an earlier run, if the hook's policy says so or it could not run otherwise.
func (p *pass) makeWay(ctx context.Context, at place, hook *object, old *unstructured.Unstructured) error {
	foreign := old.GetLabels()[layout.AddonLabel] == "" && old.GetAnnotations()["helm.sh/hook"] == ""
	if foreign && reasonToKeepKind(at.name) == "" {
		return refusal("it is a hook, and an object that no add-on has made has its name; to delete that: " +
			deleteCommand(at.name))
	}
	if !runsPods(old) && !slices.Contains(hook.handling.Delete, config.BeforeHookCreation) {
		return nil
	}
	if spared, err := p.mayHoldData(ctx, at, old); err != nil || spared {
		return err
	}
	return p.deleteAndCheck(ctx, at, old)
}

// mayHoldData reports whether a hook's object stays in spite of its policy, by the rules for one that is dropped.
func (p *pass) mayHoldData(ctx context.Context, at place, live *unstructured.Unstructured) (bool, error) {
	if runsPods(live) {
		return false, nil
	}
	reason, err := p.reasonToSpare(ctx, record{ObjectName: at.name, UID: live.GetUID(), Created: true}, live)
	return reason != "", err
}

// cleanUp follows the policies of the hooks that have run, from the last to the first. It may be repeated.
func (p *pass) cleanUp(ctx context.Context, r release, hooks []*object) bool {
	for i, hook := range slices.Backward(hooks[:min(r.Passed+1, len(hooks))]) {
		policy := config.HookSucceeded
		if i == r.Passed {
			policy = config.HookFailed
		}
		if err := p.endHook(ctx, hook, r.Run, policy); err != nil && !apierrors.IsNotFound(err) {
			p.reportError(hook, err)
			return false
		}
	}
	return true
}

// endHook deletes a hook's object if it has the policy. A Job that stays gets its TTL.
func (p *pass) endHook(ctx context.Context, hook *object, run, policy string) error {
	c := p.client
	at, live, err := c.find(ctx, hook.name)
	if err != nil || live == nil || live.GetAnnotations()[runAnnotation] != run || live.GetDeletionTimestamp() != nil {
		return err
	}
	if slices.Contains(hook.handling.Delete, policy) {
		if spared, err := p.mayHoldData(ctx, at, live); err != nil || spared {
			return err
		}
		return c.delete(ctx, at, live.GetUID())
	}
	content, err := hook.content(p.addon.Name)
	if err != nil {
		return err
	}
	seconds, wanted := ttlOf(content)
	if _, has := ttlOf(live); kindOfObject(live) != jobKind || has || !wanted {
		return nil
	}
	patch := fmt.Appendf(nil, `{"spec": {"ttlSecondsAfterFinished": %d}}`, seconds)
	_, err = c.at(at).Patch(ctx, at.name.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
