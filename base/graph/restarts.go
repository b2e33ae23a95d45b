package graph

import "slices"

// RestartsWith reports whether a restart of one service also restarts another, which needs it or is the same.
// Providers must come first in all, as [Graph.Statuses] has them.
func RestartsWith(all []Status, restarted, other string) bool {
	affected := []string{restarted}
	isAffected := func(name string) bool { return slices.Contains(affected, name) }
	for _, s := range all {
		if slices.ContainsFunc(s.Needs, isAffected) {
			affected = append(affected, s.Name)
		}
	}
	return isAffected(other)
}
