package membership

import (
	"errors"
	"net/netip"
)

// A session is the connections that one boot of a member has to this controller.
type session struct {
	bootID string
	from   netip.Addr
	count  int
}

// Attach records a member's connection, unless another machine with its key is
// connected. A new boot at the same address is the same machine, whose old
// connection has not timed out yet.
func (b *Cache) Attach(name, bootID string, from netip.Addr) (detach func(), err error) {
	var s *session
	b.change(func(v *View) {
		if err = b.checkOriginal(name, bootID, from); err != nil {
			return
		}
		if s = b.sessions[name]; s == nil || s.bootID != bootID {
			s = &session{bootID: bootID}
			b.sessions[name], v.Connected = s, cloned(v.Connected)
			v.Connected[name] = true
		}
		s.from = from
		s.count++
	})
	return func() {
		b.change(func(v *View) {
			if s.count--; s.count == 0 && b.sessions[name] == s {
				v.Connected = cloned(v.Connected)
				delete(b.sessions, name)
				delete(v.Connected, name)
			}
		})
	}, err
}

// CheckOriginal reports whether a member's request does not come from a clone.
func (b *Cache) CheckOriginal(name, bootID string, from netip.Addr) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.checkOriginal(name, bootID, from)
}

func (b *Cache) checkOriginal(name, bootID string, from netip.Addr) error {
	original := b.place.Address
	if s := b.sessions[name]; s != nil && s.bootID != bootID && s.from != from {
		original = s.from
	} else if name != b.view.Self {
		return nil
	}
	return Refuse(
		Cloned,
		"this machine holds the key of %s, which is running at %s; a clone needs an empty disk and a token",
		name,
		original,
	)
}

// Hear records a controller's presence. Nil says that the connection to it is lost.
func (b *Cache) Hear(name string, p *Presence) {
	b.change(func(v *View) {
		v.Presence = cloned(v.Presence)
		if delete(v.Presence, name); p != nil {
			v.Presence[name], v.Clone = *p, ""
		}
	})
}

// Report changes this node's own presence.
func (b *Cache) Report(edit func(*Presence)) {
	b.change(func(v *View) {
		p := v.Presence[v.Self]
		if edit(&p); p != v.Presence[v.Self] {
			v.Presence = cloned(v.Presence)
			v.Presence[v.Self] = p
			b.tell(Update{Presence: &p})
		}
	})
}

// Heed acts on a controller's answer, if that is a verdict on this node.
func (b *Cache) Heed(answer error) {
	verdict, ok := errors.AsType[*Refusal](answer)
	if !ok {
		return
	}
	b.change(func(v *View) {
		v.Removed = v.Removed || verdict.Kind == Removed
		others := len(v.Presence)
		if _, own := v.Presence[v.Self]; own {
			others--
		}
		if verdict.Kind == Cloned && others == 0 {
			v.Clone = verdict.Reason
		}
	})
}
