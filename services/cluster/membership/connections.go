package membership

import (
	"errors"
	"net/netip"

	"github.com/keelson-os/keelson/api/reason"
)

// A session counts the connections that one boot of a member has to this controller.
type session struct {
	bootID string
	from   netip.Addr
	count  int
}

// Attach records a member's connection to this controller, until the caller calls detach. It refuses a clone, as
// [Cache.CheckOriginal] does.
func (c *Cache) Attach(name, bootID string, from netip.Addr) (detach func(), err error) {
	c.mu.Lock()
	defer c.endChange()
	if err := c.checkOriginal(name, bootID, from); err != nil {
		return nil, err
	}
	s := c.sessions[name]
	if s == nil || s.bootID != bootID {
		s = &session{bootID: bootID}
		c.sessions[name] = s
		c.view.Connected = writableCopy(c.view.Connected)
		c.view.Connected[name] = true
	}
	s.from = from
	s.count++
	return func() { c.detach(name, s) }, nil
}

func (c *Cache) detach(name string, s *session) {
	c.mu.Lock()
	defer c.endChange()
	s.count--
	if s.count > 0 || c.sessions[name] != s {
		return
	}
	delete(c.sessions, name)
	c.view.Connected = writableCopy(c.view.Connected)
	delete(c.view.Connected, name)
}

// CheckOriginal refuses a request if another machine with the same member's key is connected, or is this node.
// A new boot at the same address counts as the same machine, whose old connection has not timed out yet.
func (c *Cache) CheckOriginal(name, bootID string, from netip.Addr) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.checkOriginal(name, bootID, from)
}

func (c *Cache) checkOriginal(name, bootID string, from netip.Addr) error {
	var original netip.Addr
	s := c.sessions[name]
	switch {
	case s != nil && s.bootID != bootID && s.from != from:
		original = s.from
	case name == c.view.Self:
		original = c.endpoint.Address
	default:
		return nil
	}
	return RefuseAs(Cloned, reason.NodeCloned,
		"this machine holds the key of %s, which is running at %s; a clone needs an empty disk and a token",
		name, original)
}

// SetPresence records what a controller has said of itself. Nil means that the connection to it is lost.
func (c *Cache) SetPresence(name string, p *Presence) {
	c.mu.Lock()
	defer c.endChange()
	v := &c.view
	v.Presence = writableCopy(v.Presence)
	if p == nil {
		delete(v.Presence, name)
	} else {
		v.Presence[name] = *p
		v.Clone = "" // A controller accepts this machine.
	}
	v.noteClaim(name)
	c.setOwnPresence(v.Presence[v.Self]) // which answers a new claim
}

// Report changes this node's own presence, and passes it on to subscribers. edit must not call the cache.
func (c *Cache) Report(edit func(*Presence)) {
	c.mu.Lock()
	defer c.endChange()
	p := c.view.Presence[c.view.Self]
	edit(&p)
	c.setOwnPresence(p)
}

// NoteRefusal takes the error of a call to a controller, and records it if it says that this node was removed or is a
// clone. A node believes that it is a clone only while no other controller accepts it.
func (c *Cache) NoteRefusal(answer error) {
	refusal, ok := errors.AsType[*Refusal](answer)
	if !ok {
		return
	}
	c.mu.Lock()
	defer c.endChange()
	v := &c.view
	others := len(v.Presence)
	if _, own := v.Presence[v.Self]; own {
		others--
	}
	switch {
	case refusal.Kind == Removed:
		v.Removed = true
	case refusal.Kind == Cloned && others == 0:
		v.Clone = refusal.Text
	}
}
