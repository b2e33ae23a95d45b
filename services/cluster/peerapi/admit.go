package peerapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/contact"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// answerJoin checks the caller's proof of a token, makes the caller a member, and replies with all that it has to save.
func (s *Server) answerJoin(ctx context.Context, c conn, r request) (reply, error) {
	backend := s.Backend()
	if backend.ControllerSecrets == nil || backend.Store == nil || backend.Config == nil {
		return reply{}, errNoQuorum
	}
	secret, err := backend.Store.TokenSecret(ctx, r.Token)
	if err != nil {
		return reply{}, err
	}
	if contact.Verify(c.ConnectionState(), contact.Caller, secret, []byte(r.Name), r.Proof) != nil {
		return reply{}, membership.RefuseAs(membership.Denied, reason.TokenRefused,
			"the secret of the token %s is wrong", r.Token)
	}
	m, err := admit(ctx, backend, r, c.peerKey())
	if err != nil {
		return reply{}, err
	}
	answer, err := s.welcomeReply(ctx, backend, m, c)
	if err != nil {
		return reply{}, err
	}
	answer.Proof, err = contact.Prove(c.ConnectionState(), contact.Node, secret, answer.Welcome.Trust)
	return answer, err
}

// welcomeReply returns all that a member has to save, with a certificate for the key with which it has connected.
func (s *Server) welcomeReply(ctx context.Context, backend Backend, m *membership.Member, c conn) (reply, error) {
	settings, err := backend.Config.Pull(ctx, m, nodeconfig.Report{})
	if err != nil {
		return reply{}, err
	}
	signed, err := certify(backend.ControllerSecrets, m.Name, c.peer())
	if err != nil {
		return reply{}, err
	}
	v := s.MemberCache.View()
	return reply{
		Update:   new(v.Whole()),
		Settings: settings,
		Welcome: &welcome{
			Name:      m.Name,
			certified: *signed,
			Owner:     v.Owner(s.Identity.Owner),
			Cluster:   s.Identity.Cluster.Fixed(),
		},
	}, nil
}

// admit checks a machine against the configuration, and adds it to the members.
func admit(ctx context.Context, backend Backend, r request, key []byte) (*membership.Member, error) {
	file, err := backend.Config.InForce(ctx)
	if err != nil {
		return nil, err
	}
	name, err := checkMachine(file, r)
	if err != nil {
		// Whoever has only a token that has ended is to learn nothing of the configuration.
		if ended := backend.Store.CheckToken(ctx, r.Token); ended != nil {
			return nil, ended
		}
		return nil, err
	}
	return backend.Store.Admit(ctx, r.Token, membership.Applicant{
		Name:      name,
		MachineID: r.MachineID,
		Key:       key,
		Release:   r.Release,
		Roles:     file.Node(name).Roles,
		Platform:  r.Hardware.Platform,
		Settings:  file.Cluster.Kubernetes,
	})
}

// checkMachine returns the name under which the configuration lets a machine join, or a refusal.
func checkMachine(file *config.File, r request) (string, error) {
	name, badName := nameFor(file, r)
	lacking := file.Cluster.Require.Check(r.Hardware.Has)
	if err := errors.Join(badName, lacking); err != nil {
		return "", membership.Refuse(membership.Denied, "%v", err)
	}
	return name, nil
}

// nameFor returns the name of the Node document that claims a machine's hardware, or else the name that it asks for.
func nameFor(file *config.File, r request) (string, error) {
	claimed, err := file.Claim(r.Hardware)
	if err != nil {
		return "", err
	}
	name := cmp.Or(claimed, r.Name)
	isName := func(san string) bool { return strings.EqualFold(san, name) }
	switch {
	case name != r.Name && !r.Unnamed:
		return "", fmt.Errorf("its seed names this machine %.63s, and a Node document claims it as %s", r.Name, claimed)
	case claimed == "" && file.Node(name).Match != config.Machine{}:
		return "", fmt.Errorf("the Node document of %s claims another machine", name)
	case slices.ContainsFunc(file.Cluster.APIServerNames(), isName):
		// A node's name goes into a server's certificate, from the same CA as the apiserver's.
		return "", fmt.Errorf("the name %s is reserved for the cluster's own servers", name)
	}
	return name, nil
}
