package graph

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/keelson-os/keelson/base/notify"
)

// A Key is a [Value] of whatever type, as listed in a [Service].
type Key interface{ key() *edge }

// Keys lists values for a [Service].
func Keys(keys ...Key) []Key { return keys }

// edge is the untyped part of a value. The graph's lock guards it.
type edge struct {
	name     string
	provider *node
	present  bool
	declined string // why it is absent on purpose
	version  int    // counts calls to Provide
}

// A Value is something that one service provides and others need or watch.
// It belongs to one graph.
type Value[T any] struct {
	edge
	content T
	held    map[*node]T // what each needer's last run started with
}

// NewValue returns a value. Its name appears in errors.
func NewValue[T any](name string) *Value[T] {
	return &Value[T]{edge: edge{name: name}}
}

func (v *Value[T]) key() *edge { return &v.edge }

// Provide publishes content. Providing again restarts the services that need
// the value, so do it only when something changed.
func (v *Value[T]) Provide(ctx context.Context, content T) {
	v.mustBeIn(ctx, "provide", current(ctx).node.provides)
	update(ctx, func(r *run) {
		v.keepForNeeders(r.node)
		v.content, v.present, v.declined = content, true, ""
		v.version++
		r.settle()
	})
}

// Decline says that the node has no use for the value, for the given reason.
func (v *Value[T]) Decline(ctx context.Context, why string) {
	v.mustBeIn(ctx, "provide", current(ctx).node.provides)
	update(ctx, func(r *run) {
		v.present, v.declined = false, why
		r.settle()
	})
}

// settle clears the trouble, and makes the run ready once all its values are provided or declined.
func (r *run) settle() {
	r.trouble = nil
	r.ready = r.ready || !slices.ContainsFunc(r.node.provides, missed)
}

// keepForNeeders saves the content that is about to be replaced for the runs
// that started with it. Their goroutines may read it even after they have stopped.
func (v *Value[T]) keepForNeeders(provider *node) {
	if v.held == nil {
		v.held = map[*node]T{}
	}
	for _, n := range provider.needers {
		if n.lastRun != nil && n.lastRun.versions[&v.edge] == v.version {
			v.held[n] = v.content
		}
	}
}

// Withdraw takes the value back, for the given reason, while its provider runs on.
func (v *Value[T]) Withdraw(ctx context.Context, why error) {
	v.mustBeIn(ctx, "provide", current(ctx).node.provides)
	update(ctx, func(r *run) { v.present, v.declined, r.trouble = false, "", why })
}

// Get returns a needed value. It is the same throughout a run.
func (v *Value[T]) Get(ctx context.Context) T {
	r := current(ctx)
	v.mustBeIn(ctx, "need", r.node.needs)
	r.graph.mu.Lock()
	defer r.graph.mu.Unlock()
	if r.versions[&v.edge] != v.version {
		return v.held[r.node]
	}
	return v.content
}

// Peek returns a watched value, and whether it is provided now.
func (v *Value[T]) Peek(ctx context.Context) (T, bool) {
	r := current(ctx)
	v.mustBeIn(ctx, "watch", r.node.watches)
	r.graph.mu.Lock()
	defer r.graph.mu.Unlock()
	if !v.present {
		var zero T
		return zero, false
	}
	return v.content, true
}

// Wait returns a watched value as soon as it is provided.
func (v *Value[T]) Wait(ctx context.Context) (T, error) {
	for content, present := range v.Watch(ctx) {
		if present {
			return content, nil
		}
	}
	var zero T
	return zero, ctx.Err()
}

// Watch yields a watched value and whether it is provided: now, and after each
// change until ctx ends. A slow reader skips to the latest state.
func (v *Value[T]) Watch(ctx context.Context) iter.Seq2[T, bool] {
	return func(yield func(T, bool) bool) {
		for range Changes(ctx, v) {
			if !yield(v.Peek(ctx)) {
				return
			}
		}
	}
}

// Changes yields now, and after each change to any of the watched values until ctx ends.
func Changes(ctx context.Context, values ...Key) iter.Seq[struct{}] {
	return func(yield func(struct{}) bool) {
		var last []int
		for ctx.Err() == nil {
			seen, changed := versions(ctx, values)
			if !slices.Equal(seen, last) {
				last = seen
				if !yield(struct{}{}) {
					return
				}
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

// Source announces each later change to any of the watched values, until ctx ends. It is an input for a reconcile
// loop.
func Source(ctx context.Context, values ...Key) notify.Source {
	var notifier notify.Notifier
	last, changed := versions(ctx, values)
	go func() {
		for {
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
			var seen []int
			seen, changed = versions(ctx, values)
			if !slices.Equal(seen, last) {
				last = seen
				notifier.Notify()
			}
		}
	}()
	return &notifier
}

// versions returns the version of each value, or 0 for one that is not provided, and a channel for the next change.
func versions(ctx context.Context, values []Key) ([]int, <-chan struct{}) {
	r := current(ctx)
	r.graph.mu.Lock()
	defer r.graph.mu.Unlock()
	seen := make([]int, len(values))
	for i, v := range edges(values) {
		v.mustBeIn(ctx, "watch", r.node.watches)
		if v.present {
			seen[i] = v.version
		}
	}
	return seen, r.graph.changes.Changed()
}

// mustBeIn panics if a service uses a value in a way that it has not declared.
func (v *edge) mustBeIn(ctx context.Context, verb string, declared []*edge) {
	if !slices.Contains(declared, v) {
		panic(fmt.Sprintf("graph: %s did not declare that it would %s %s", current(ctx).node.Name, verb, v.name))
	}
}

func absent(v *edge) bool { return !v.present }

// missed reports whether a value is absent, and not on purpose.
func missed(v *edge) bool { return !v.present && v.unwanted() == "" }

// unwanted returns why the value, or one that its provider needs, is declined.
func (v *edge) unwanted() string {
	if v.declined != "" {
		return v.declined
	}
	return v.provider.unwanted()
}

func (n *node) unwanted() string {
	for _, v := range n.needs {
		if why := v.unwanted(); why != "" {
			return why
		}
	}
	return ""
}
