package peerapi

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

// CheckMachine refuses a machine that the configuration would not let join under a name.
func CheckMachine(file *config.File, name string, hardware config.Hardware) error {
	_, err := checkMachine(file, request{Name: name, Hardware: hardware})
	return err
}

// A Return is a node's call for what it has to save, once an admin has made its new key a member's.
type Return struct {
	// Identity and MemberList are those that the node has had so far.
	Identity   identity.Identity
	MemberList membership.List
	Key        pki.Certificate
	// CAs are the cluster's, as the admin has given them.
	CAs *pki.CA
}

// Ask tries each controller in turn. It saves nothing.
func (r Return) Ask(ctx context.Context, controllers []netip.AddrPort) (Admission, error) {
	var failures []error
	for _, address := range controllers {
		answer, err := r.call(ctx, address)
		if err != nil {
			failures = append(failures, fmt.Errorf("ask the controller at %s: %w", address.Addr(), err))
			continue
		}
		id := r.Identity
		id.Bootstrapped = false
		return admissionFrom(answer, id, r.Key)
	}
	return Admission{}, joinFailures(failures)
}

func (r Return) call(ctx context.Context, address netip.AddrPort) (reply, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c, err := dial(ctx, netip.Addr{}, address.String(), r.Key.TLS(), r.Identity.Cluster.Slowdown)
	if err != nil {
		return reply{}, err
	}
	if !slices.Contains(c.peer().Subject.Organization, controllerGroup) || r.CAs.Vouch(c.peer()) != nil {
		return reply{}, errNoController
	}
	answer, err := c.call(request{
		Call:        callReadmit,
		Name:        r.Identity.Name,
		MachineID:   r.Identity.MachineID,
		Revision:    r.MemberList.Revision,
		Revocations: r.MemberList.Keys.Revocations,
	})
	if err != nil {
		return reply{}, err
	}
	if answer.Welcome == nil || answer.Update == nil || answer.Settings == nil {
		return reply{}, errIncomplete
	}
	return answer, nil
}

// answerReadmit admits nobody. It answers a caller whose key is a member's, and tells it no more than "follow",
// "settings" and "certify" would.
func (s *Server) answerReadmit(ctx context.Context, c conn, r request) (reply, error) {
	backend := s.Backend()
	if backend.ControllerSecrets == nil || backend.Store == nil || backend.Config == nil {
		return reply{}, errNoQuorum
	}
	// The caller is about to replace its list, which may be the last to know what was revoked after a backup.
	if err := s.mergeRevocations(ctx, c, r); err != nil {
		return reply{}, err
	}
	v, err := backend.Store.Current(ctx) // Another controller may have readmitted the caller a moment ago.
	if err != nil {
		return reply{}, err
	}
	m := v.Accepts(r.Name, c.peerKey())
	if m == nil || m.MachineID != r.MachineID {
		return reply{}, membership.Refuse(membership.Denied, "no admin has readmitted this machine with this key")
	}
	return s.welcomeReply(ctx, backend, m, c)
}
