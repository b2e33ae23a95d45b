package main

import (
	"slices"
	"testing"
)

func TestWhatStoresAUsersDataNeedsTheRecoveryToken(t *testing.T) {
	all := needs(t)
	// etcd needs etcd-disk, and custody erases the seed.
	for _, name := range []string{"etcd-disk", "disks", "containerd", "kubernetes", "custody"} {
		if !slices.Contains(all[name], "recovery-token") {
			t.Errorf("%s needs only %v", name, all[name])
		}
	}
}
