package volumebackup

import (
	"context"
	"time"

	"github.com/keelson-os/keelson/storage/backupfile"
)

// listPatience is how long a backup of the state waits for the apiserver.
const listPatience = 10 * time.Second

// A listing has the volumes that a state is sure to know of, since they were listed before it was taken.
type listing struct {
	state string
	// made says for each whether its directory was recorded as made.
	made map[string]bool
}

// listBeforeState is a [backup.Prelude].
func (k *keeper) listBeforeState(ctx context.Context) func(backupfile.Entry) {
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	found, err := k.cluster.inventory(ctx)
	if err != nil {
		return func(backupfile.Entry) {}
	}
	made := map[string]bool{}
	for _, v := range found.volumes {
		made[v.Name] = !v.unmade
	}
	return func(state backupfile.Entry) { k.before.Store(&listing{state.Name, made}) }
}

// knownTo leaves the volumes that are newer than a state to the next backup. With no listing, it leaves out none.
func (k *keeper) knownTo(state backupfile.Entry, found inventory) inventory {
	before := k.before.Load()
	if before == nil || before.state != state.Name {
		return found
	}
	known := inventory{optedOut: found.optedOut}
	for _, v := range found.volumes {
		if made, listed := before.made[v.Name]; listed {
			v.unmade = !made
			known.volumes = append(known.volumes, v)
		}
	}
	return known
}
