package membership

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/network/ranges"
)

// Admit takes in a machine that has proved a token's secret. One that is a
// member already, and only missed the answer, gets the same again. With roles, it gets just those of the token's.
func (s *Store) Admit(
	ctx context.Context,
	tokenID, name, machineID string,
	key []byte,
	roles ...string,
) (admitted *Member, err error) {
	_, badKey := pki.ParsePublicKey(key)
	if err := errors.Join(config.CheckName(name), badKey); err != nil || len(machineID) > 64 {
		return nil, Refuse(Invalid, "the machine's name, ID or key is not usable: %v", err)
	}
	// A node's name goes into a server's certificate, from the same authority as the apiserver's.
	if slices.Contains([]string{"kubernetes", "localhost", layout.APIServerAlias, client.ServerName}, name) {
		return nil, Refuse(Invalid, "the name %s is reserved for the cluster's own servers", name)
	}
	err = s.change(ctx, func(v View) (edit, error) {
		if admitted = v.Accepts(name, key); admitted != nil {
			return edit{}, nil
		}
		t, err := s.token(ctx, tokenID)
		if err != nil {
			return edit{}, err
		}
		if err := t.check(); err != nil {
			return edit{}, err
		}
		t.Used++
		admitted = &Member{
			Name:      name,
			MachineID: machineID,
			Key:       key,
			Roles:     t.Roles,
			Group:     t.Group,
			Step:      v.controllersStep(),
		}
		if i := slices.IndexFunc(roles, func(role string) bool { return !admitted.Has(role) }); i >= 0 {
			return edit{}, Refuse(
				Denied,
				"the Node document of %s has the role %s, which the token %s does not grant",
				name,
				roles[i],
				t.ID,
			)
		} else if len(roles) > 0 {
			admitted.Roles = roles
		}
		if admitted.Index, err = v.findRoom(admitted, s.cluster.Kubernetes.PodCIDRs); err != nil {
			return edit{}, err
		}
		return edit{members: []*Member{admitted}, tokens: []Token{t}}, v.checkControllers(admitted)
	})
	return admitted, err
}

// findRoom returns the first free slot, unless the newcomer's name or key is taken.
func (r List) findRoom(newcomer *Member, pods []string) (int, error) {
	taken := map[int]bool{}
	for _, m := range r.Members {
		switch taken[m.Index] = true; {
		case m.Name == newcomer.Name && m.Leaving:
			return 0, Refuse(Denied, "the name %s is taken by a node that is still being removed", m.Name)
		case m.Name == newcomer.Name:
			return 0, Refuse(
				Denied,
				`the name %s is taken by another machine; if that is gone, run "keelson nodes remove %[1]s"`,
				m.Name,
			)
		case bytes.Equal(m.Key, newcomer.Key):
			return 0, Refuse(Denied, "this machine holds the key of %s; a clone needs an empty disk", m.Name)
		}
	}
	slot := 0
	for taken[slot] {
		slot++
	}
	if slot >= ranges.Capacity(ranges.Parse(pods)) {
		return 0, Refuse(Denied, "the pod range %s has room for %d nodes, and is full", strings.Join(pods, ", "), slot)
	}
	return slot, nil
}

func (v View) checkControllers(changed *Member) error {
	others := v.Where(func(m *Member) bool { return m.Has(config.Controller) && m.Name != changed.Name })
	if changed.Has(config.Controller) && len(others) >= config.MaxControllers {
		return Refuse(Denied, "the cluster has %d controllers, which is the limit", config.MaxControllers)
	}
	return nil
}

// SetRoles records a member's roles.
func (s *Store) SetRoles(ctx context.Context, name string, roles []string) error {
	roles, err := config.ParseRoles(roles)
	if err != nil {
		return Refuse(Invalid, "%v", err)
	}
	return s.change(ctx, func(v View) (edit, error) {
		old, err := v.Named(name)
		if err != nil {
			return edit{}, err
		} else if old.Leaving {
			return edit{}, Refuse(Denied, "%s is being removed", name)
		}
		m := *old
		if m.Roles = roles; old.Has(config.Controller) && !m.Has(config.Controller) {
			if err := v.checkUnseat(name); err != nil {
				return edit{}, err
			}
		}
		return edit{members: []*Member{&m}}, v.checkControllers(&m)
	})
}

// Remove records that a member is to leave. With dryRun it only checks that it may.
func (s *Store) Remove(ctx context.Context, name string, dryRun bool) error {
	return s.change(ctx, func(v View) (edit, error) {
		old, err := v.Named(name)
		if err != nil || old.Leaving {
			return edit{}, err
		}
		if err := v.checkUnseat(name); err != nil || dryRun {
			return edit{}, err
		}
		keys := v.Keys
		keys.Revocations = keys.Revocations.With(revocation.List{Nodes: []string{revocation.Digest(old.Key)}})
		return edit{members: []*Member{old.leaving()}, keys: &keys}, nil
	})
}
