package membership

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// lockLimit is how long a claim counts. It covers a whole shutdown, and the boot of a slow server.
	lockLimit = 15 * time.Minute
	// answerTimeout is how long the other controllers get to show that they have heard a claim.
	answerTimeout = 10 * time.Second
)

// A Claim is a controller's word that it holds the restart lock, or is taking it.
type Claim struct {
	ID string `json:"id"`
	// Purpose completes "holds the restart lock for".
	Purpose string `json:"purpose"`
	// Returns says that the claim lasts while its controller's etcd is down.
	Returns bool `json:"returns,omitempty"`
}

// A heardClaim is a claim that a node goes by, with the time at which it first heard it.
type heardClaim struct {
	Claim
	since time.Time
}

// A Hold is one use of the restart lock. A controller may have several at once, which share one claim. A nil Hold
// holds nothing.
type Hold struct {
	cache *Cache
	claim Claim
	limit *time.Timer
	// untilDown says that the hold ends when the local etcd stops. The cache's lock guards it.
	untilDown bool
}

// TakeLock returns once this controller may stop its etcd, or refuses. It does not wait for another holder. The hold is
// nil on a node that etcd's quorum does not rest on at the moment.
func (c *Cache) TakeLock(ctx context.Context, o Outage) (*Hold, error) {
	hold, err := c.claim(o, false)
	if hold == nil {
		return nil, err
	}
	if err := c.awaitAnswers(ctx, o, hold.claim.ID); err != nil {
		hold.Release()
		return nil, err
	}
	return hold, nil
}

// SeizeLock is for an outage that goes ahead in any case. It asks nobody, and only makes the other controllers wait.
func (c *Cache) SeizeLock(o Outage) *Hold {
	hold, _ := c.claim(o, true) // A forced claim is never refused.
	return hold
}

// claim checks and announces under one lock, so a controller never claims after it has answered another's claim.
func (c *Cache) claim(o Outage, force bool) (*Hold, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v := &c.view
	if !v.NeedsLock(v.Self) {
		return nil, nil
	}
	if err := v.CheckOutage(v.Self, o); err != nil && !force {
		return nil, err
	}
	id := cmp.Or(v.Presence[v.Self].Claim.ID, rand.Text())
	hold := &Hold{cache: c, claim: Claim{ID: id, Purpose: o.Purpose, Returns: o.Kind.returns()}}
	hold.limit = time.AfterFunc(lockLimit, hold.Release)
	c.holds = append(c.holds, hold)
	c.setOwnPresence(v.Presence[v.Self])
	c.changes.Notify()
	return hold, nil
}

func (c *Cache) awaitAnswers(ctx context.Context, o Outage, id string) error {
	answering, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	for v := range c.Views(answering) {
		if settled, err := v.judgeClaim(o, id, false); settled {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := c.View().judgeClaim(o, id, true)
	return err
}

// Release ends the hold. If the local etcd is down, the other controllers go on waiting until it is back.
func (h *Hold) Release() {
	if h == nil {
		return
	}
	c := h.cache
	c.mu.Lock()
	defer c.endChange()
	c.dropHolds(func(other *Hold) bool { return other == h })
	c.setOwnPresence(c.view.Presence[c.view.Self])
}

// ReleaseWhenDown is for a caller that is about to stop the local etcd, and does not stay to see it. The lock is free
// once that etcd has stopped and is back.
func (h *Hold) ReleaseWhenDown() {
	if h == nil {
		return
	}
	c := h.cache
	c.mu.Lock()
	defer c.endChange()
	h.untilDown = true
	c.setOwnPresence(c.view.Presence[c.view.Self])
}

// dropHolds ends the holds that pass a test. The caller holds the cache's lock.
func (c *Cache) dropHolds(ends func(*Hold) bool) {
	for _, h := range c.holds {
		if ends(h) {
			h.limit.Stop()
		}
	}
	c.holds = slices.DeleteFunc(c.holds, ends)
}

// setOwnPresence completes this node's presence with its part in the restart lock, and passes any change on to
// subscribers. The caller holds the cache's lock.
func (c *Cache) setOwnPresence(p Presence) {
	v := &c.view
	old, isController := v.Presence[v.Self]
	if !isController && p == (Presence{}) {
		return
	}
	c.dropHolds(func(h *Hold) bool { return h.untilDown && !p.Quorate })
	p.Claim = Claim{}
	if len(c.holds) > 0 {
		p.Claim = c.holds[len(c.holds)-1].claim
	}
	p.Defragmenting = len(c.holds) > 0
	p.Answers, p.Heard = true, v.othersClaimIDs()
	if p == old {
		return
	}
	v.Presence = writableCopy(v.Presence)
	v.Presence[v.Self] = p
	v.noteClaim(v.Self)
	c.publish(Update{Presence: &p})
}

// othersClaimIDs returns what [Presence.Heard] is to be.
func (v View) othersClaimIDs() string {
	var ids []string
	for name, p := range v.Presence {
		if name != v.Self && p.Claim.ID != "" {
			ids = append(ids, p.Claim.ID)
		}
	}
	slices.Sort(ids)
	return strings.Join(ids, " ")
}

// noteClaim follows a change of a controller's presence. A claim that has gone from there is remembered until that
// controller's etcd is part of the quorum again.
func (v *View) noteClaim(name string) {
	p, known := v.Presence[name], v.claims[name]
	claim := p.Claim
	if p.Defragmenting && claim.ID == "" { // a controller of the first release
		claim.Purpose = Defragmentation
	}
	isAway := claim == Claim{} && known.Returns && !p.Quorate
	if claim == known.Claim || isAway {
		return
	}
	claims := map[string]heardClaim{}
	maps.Copy(claims, v.claims)
	claims[name] = heardClaim{Claim: claim, since: time.Now()}
	v.claims = claims
}
