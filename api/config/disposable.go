package config

import "cmp"

// IsDisposable returns [Settings.Disposable] as it holds for a node. group is the one from its token.
func (f *File) IsDisposable(name, group string) bool {
	own := f.Node(name)
	set := cmp.Or(own.Disposable, f.Cluster.Groups[cmp.Or(own.Group, group)].Disposable)
	return set != nil && *set
}
