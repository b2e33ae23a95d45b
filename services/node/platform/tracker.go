package platform

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/notify"
)

// A Tracker knows the machine's platform. It is nil on a node in namespaces, which is always on bare metal.
//
// A machine with no identity remembers nothing, so a copy of its disk is new wherever it starts. The platform that it
// is on when it takes a seed is its platform until it is reset. The service "platform" does all the work, and the
// methods here only ask it and wait.
type Tracker struct {
	Machine   Machine
	Providers []Provider
	// Discs takes the place of the Machine's volumes once the node has had pods.
	Discs VolumeReader
	Boot  Partition
	// Say tells the console.
	Say func(string)

	mu      sync.Mutex
	shared  shared
	changes notify.Notifier
	// requests tells the service that seeded or identified has been set.
	requests notify.Notifier
}

// shared is what the service and the Tracker's callers know of each other.
type shared struct {
	// seeded and identified are set by Settle and by Keep.
	seeded, identified bool

	// detected says that instance has its Platform, and settled that it has been described and stored.
	detected, settled bool
	instance          Instance
	// established says that the machine had an identity when the service first looked.
	established bool
}

func (t *Tracker) change(edit func(*shared)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	edit(&t.shared)
	t.changes.Notify()
}

func (t *Tracker) current() shared {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.shared
}

func (t *Tracker) await(ctx context.Context, done func(shared) bool) (shared, error) {
	for {
		changed := t.changes.Changed()
		if now := t.current(); done(now) {
			return now, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return shared{}, ctx.Err()
		}
	}
}

// Settle is for a machine that is about to get its identity. It waits until the platform has described the machine
// in this boot, and that is on the disk.
func (t *Tracker) Settle(ctx context.Context) (Instance, error) {
	if t == nil {
		return Instance{}, nil
	}
	t.change(func(s *shared) { s.seeded = true })
	t.requests.Notify()
	now, err := t.await(ctx, func(s shared) bool { return s.settled })
	return now.instance, err
}

// Keep says that the node has its identity. From then on nothing waits for the platform.
func (t *Tracker) Keep() {
	if t == nil {
		return
	}
	t.change(func(s *shared) { s.identified = true })
	t.requests.Notify()
}

// UserData asks the platform once. On bare metal, and on a node that needs no seed, it asks nothing and returns
// [fs.ErrNotExist]. A failure that may pass has the code [reason.MetadataUnavailable].
func (t *Tracker) UserData(ctx context.Context) ([]byte, error) {
	now, err := t.await(ctx, func(s shared) bool { return s.detected })
	if err != nil {
		return nil, err
	}
	provider := t.provider(now.instance.Platform)
	if provider == nil || now.established || now.identified {
		return nil, fs.ErrNotExist
	}
	data, err := provider.UserData(ctx, t.Machine)
	if err == nil || errors.Is(err, fs.ErrNotExist) || reason.Of(err) != "" {
		return data, err
	}
	return nil, unavailable("read the user data from "+string(provider.Platform()), err)
}

// provider returns nil for bare metal, and for a platform that only a later release knows.
func (t *Tracker) provider(platform config.Platform) Provider {
	if i := slices.IndexFunc(t.Providers, func(p Provider) bool { return p.Platform() == platform }); i >= 0 {
		return t.Providers[i]
	}
	return nil
}

// ownPort matches the near end of a connection in an error of package net.
var ownPort = regexp.MustCompile(`\S+:\d+->`)

// plain words an error the same way at each try, so that the console shows it once.
func plain(err error) string {
	if errors.Is(err, unix.ENETUNREACH) {
		return "the network does not lead to its metadata service yet"
	}
	return fmt.Sprintf("%.*s", maxText, ownPort.ReplaceAllString(err.Error(), ""))
}

func unavailable(what string, err error) error {
	return reason.MetadataUnavailable.New("cannot " + what + ": " + plain(err) + "; trying again")
}
