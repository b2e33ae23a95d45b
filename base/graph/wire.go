package graph

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// wire joins services by their values and returns them with every provider
// before its dependents.
func wire(services []Service) ([]*node, error) {
	var nodes []*node
	var errs []error
	names := map[string]bool{}
	for _, s := range services {
		if s.Name == "" || s.Run == nil {
			errs = append(errs, fmt.Errorf("service %q lacks a name or a function", s.Name))
		}
		if names[s.Name] {
			errs = append(errs, fmt.Errorf("two services are named %s", s.Name))
		}
		names[s.Name] = true
		n := &node{Service: s, needs: edges(s.Needs), watches: edges(s.Watches), provides: edges(s.Provides)}
		for _, v := range n.provides {
			if v.provider != nil {
				errs = append(errs, fmt.Errorf("%s is provided by both %s and %s", v.name, v.provider.Name, n.Name))
			}
			v.provider = n
		}
		nodes = append(nodes, n)
	}
	for _, n := range nodes {
		for i, v := range n.inputs() {
			switch {
			case v.provider == nil:
				errs = append(errs, fmt.Errorf("%s depends on %s, which no service provides", n.Name, v.name))
			case i < len(n.needs):
				v.provider.needers = append(v.provider.needers, n)
			default:
				v.provider.watchers = append(v.provider.watchers, n)
			}
		}
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return sortByDependency(nodes)
}

func sortByDependency(nodes []*node) ([]*node, error) {
	var sorted []*node
	var visit func(n *node, path []string) error
	visit = func(n *node, path []string) error {
		if slices.Contains(sorted, n) {
			return nil
		}
		if i := slices.Index(path, n.Name); i >= 0 {
			return fmt.Errorf("services form a cycle: %s -> %s", strings.Join(path[i:], " -> "), n.Name)
		}
		for _, v := range n.inputs() {
			if err := visit(v.provider, append(path, n.Name)); err != nil {
				return err
			}
		}
		sorted = append(sorted, n)
		return nil
	}
	for _, n := range nodes {
		if err := visit(n, nil); err != nil {
			return nil, err
		}
	}
	// What a last service needs has to last as long.
	for _, n := range slices.Backward(sorted) {
		for _, v := range n.needs {
			v.provider.Last = v.provider.Last || n.Last
		}
	}
	return sorted, nil
}

func edges(keys []Key) []*edge {
	out := make([]*edge, len(keys))
	for i, k := range keys {
		out[i] = k.key()
	}
	return out
}

// inputs returns the needs, then the watches.
func (n *node) inputs() []*edge { return slices.Concat(n.needs, n.watches) }
