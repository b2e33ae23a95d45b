// Package membershiptest connects the caches of several controllers inside a test, as the peer API does on nodes.
package membershiptest

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// MaxDelay is the longest that a message takes from one controller to another.
const MaxDelay = 20 * time.Millisecond

// Controllers has each controller's cache, by name.
type Controllers map[string]*membership.Cache

// New returns working voters that follow each other, one for each letter of names.
func New(t testing.TB, names string) Controllers {
	all := Apart(names)
	for from := range all {
		for to := range all {
			if from != to {
				all.Follow(t, from, to)
			}
		}
	}
	return all
}

// Apart is like [New], but connects none.
func Apart(names string) Controllers {
	list := membership.List{Revision: 1, Members: map[string]*membership.Member{}}
	all := Controllers{}
	for name := range strings.SplitSeq(names, "") {
		roles := []string{config.Controller}
		list.Members[name] = &membership.Member{Name: name, Roles: roles, EtcdID: name, Voter: true}
	}
	for name := range list.Members {
		all[name] = membership.NewCache(name, pki.Certificate{}, list)
		all.SetEtcd(name, true)
	}
	return all
}

// SetEtcd has a controller report whether its etcd is part of a quorum.
func (c Controllers) SetEtcd(name string, works bool) {
	c[name].Report(func(p *membership.Presence) { p.Quorate = works })
}

// Follow passes one controller's presence on to another, in order and with random delays, until cut is called.
func (c Controllers) Follow(t testing.TB, from, to string) (cut func()) {
	ctx, cancel := context.WithCancel(t.Context())
	follower := c[to]
	whole, feed := c[from].Subscribe()
	follower.SetPresence(from, whole.Presence)
	var running sync.WaitGroup
	running.Go(func() {
		defer follower.SetPresence(from, nil)
		for u := range feed.Updates(ctx) {
			if u.Presence != nil && retry.Sleep(ctx, rand.N(MaxDelay)) {
				follower.SetPresence(from, u.Presence)
			}
		}
	})
	cut = func() { cancel(); running.Wait() }
	t.Cleanup(cut)
	return cut
}
