package configrollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pmezard/go-difflib/difflib"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// A Change is a request for a new revision.
type Change struct {
	// Text is the new file, and Name is what errors call it.
	Name string
	Text []byte
	// To is the revision to go back to if there is no Text. 0 means the one that was in force before.
	To int64
	// Base, unless it is 0, must be the revision in force.
	Base   int64
	DryRun bool
	// AgreedPlan is the Plan of a dry run. A change that deletes an object needs it, and it must still hold.
	AgreedPlan string
}

// An Outcome is what a change does.
type Outcome struct {
	// Revision is the new revision. It is 0 for a dry run, and when nothing differs from Base.
	Base, Revision int64
	// Difference is a unified diff, with the secrets hidden.
	Difference string
	Effects    []Effect
	// Removals say what becomes of the objects that are dropped from add-ons. Plan is their digest.
	Removals []kubelink.Removal
	Plan     string
}

// An Effect is what a change does to one node.
type Effect struct {
	Node string
	// Disturbs names the services that restart.
	Disturbs []string
	// Addresses are the node's static addresses after the change.
	Addresses []string
}

// Get returns a revision with its secrets hidden, and its number. 0 asks for the revision in force.
func (s *Store) Get(ctx context.Context, number int64) (*config.File, int64, error) {
	h, err := s.Head(ctx)
	if err != nil {
		return nil, 0, err
	}
	number = cmp.Or(number, h.Base)
	f, err := s.file(ctx, number)
	if err != nil {
		return nil, 0, err
	}
	return s.hideSecrets(f), number, nil
}

// Apply checks a change and starts its rollout. It does not wait for that to end.
func (s *Store) Apply(ctx context.Context, c Change) (Outcome, error) {
	h, err := s.Head(ctx)
	if err != nil {
		return Outcome{}, err
	}
	if err := h.checkReadyFor(c); err != nil {
		return Outcome{}, err
	}
	base, err := s.file(ctx, h.Base)
	if err != nil {
		return Outcome{}, err
	}
	f, err := s.requestedFile(ctx, h, base, c)
	if err != nil {
		return Outcome{}, err
	}
	number := h.newest().Number + 1
	putFile, err := s.putFile(number, f) // It comes this early so that a dry run also refuses a file that is too large.
	if err != nil {
		return Outcome{}, err
	}
	out, consent, err := s.outcome(ctx, h.Base, base, f)
	if err != nil || out.Difference == "" || c.DryRun {
		return out, err
	}
	if err := checkAgreed(c.AgreedPlan, out.Removals); err != nil {
		return Outcome{}, err
	}
	putAgreed, err := putConsent(number, consent)
	if err != nil {
		return Outcome{}, err
	}
	if err := s.begin(ctx, h, number, putFile, putAgreed); err != nil {
		return Outcome{}, err
	}
	out.Revision = number
	return out, nil
}

func (h Head) checkReadyFor(c Change) error {
	if h.Target != 0 {
		return membership.RefuseAs(membership.Denied, reason.RolloutInProgress,
			`revision %d is still being rolled out or undone; see "keelson config history"`, h.Target)
	}
	if c.Base != 0 && c.Base != h.Base {
		return membership.RefuseAs(membership.Denied, reason.ConfigConflict,
			"revision %d is in force, not %d: somebody else has changed the configuration", h.Base, c.Base)
	}
	return nil
}

// requestedFile returns the configuration that a change asks for. base is the one in force.
func (s *Store) requestedFile(ctx context.Context, h Head, base *config.File, c Change) (*config.File, error) {
	if c.Text == nil {
		number := cmp.Or(c.To, h.previous())
		if number == 0 {
			return nil, membership.Refuse(membership.NotFound, "there is no revision before %d", h.Base)
		}
		return s.file(ctx, number)
	}
	f, err := config.Parse(c.Name, c.Text)
	if err != nil {
		return nil, membership.Refuse(membership.Invalid, "%v", err)
	}
	// "keelson up" may have set these two, which the operator's file need not repeat.
	f.Cluster.Slowdown = cmp.Or(f.Cluster.Slowdown, base.Cluster.Slowdown)
	if base.Cluster.Kubernetes.PodNetwork == config.PodNetworkRouted {
		f.Cluster.Kubernetes.PodNetwork = cmp.Or(f.Cluster.Kubernetes.PodNetwork, config.PodNetworkRouted)
	}
	f.SetDefaults()
	if err := s.revealSecrets(ctx, h, f); err != nil {
		return nil, err
	}
	invalid := f.Validate()
	unchangeable := f.Cluster.CheckChange(&base.Cluster)
	conflicts := checkMembers(s.cache.View(), f)
	if err := errors.Join(invalid, unchangeable, conflicts); err != nil {
		return nil, membership.Refuse(membership.Invalid, "%s: %v", c.Name, err)
	}
	return f, nil
}

// checkMembers returns all the ways in which a file contradicts the cluster's members.
func checkMembers(v membership.View, f *config.File) error {
	var errs []error
	for _, m := range v.Where(func(m *membership.Member) bool { return !m.Leaving }) {
		node := f.Node(m.Name)
		if len(node.Roles) > 0 && !slices.Equal(node.Roles, m.Roles) {
			errs = append(errs, fmt.Errorf(`the roles of %s are %s; change them first, with "keelson nodes roles"`,
				m.Name, strings.Join(m.Roles, " and ")))
		}
		if _, known := f.Cluster.Groups[m.Group]; !known && m.Group != "" && node.Group == "" {
			errs = append(errs, fmt.Errorf("the token of %s put it in the group %s, which is missing", m.Name, m.Group))
		}
		if slices.Contains(f.Cluster.Kubernetes.ExtraSANs, m.Name) && !m.Has(config.Controller) {
			errs = append(errs, fmt.Errorf("%s is a worker's name, and cannot be among the extraSANs", m.Name))
		}
		if r := v.Records[m.Name]; r != nil && r.Address.String() == f.Cluster.Kubernetes.VirtualIP {
			errs = append(errs, fmt.Errorf("the virtual IP is the address of %s", m.Name))
		}
	}
	return errors.Join(errs...)
}

// outcome returns what a change from the revision in force would do, and the consent to store if the operator agrees.
func (s *Store) outcome(ctx context.Context, base int64, from, to *config.File) (Outcome, kubelink.Consent, error) {
	difference, err := s.difference(from, to)
	if err != nil {
		return Outcome{}, kubelink.Consent{}, err
	}
	out := Outcome{Base: base, Difference: difference, Effects: s.effects(from, to)}
	if difference == "" {
		return out, kubelink.Consent{}, nil
	}
	removals, consent, err := s.planRemovals(ctx, base, from.Cluster.Addons, to.Cluster.Addons)
	if err != nil {
		return Outcome{}, kubelink.Consent{}, err
	}
	out.Removals, out.Plan = removals, planDigest(removals)
	return out, consent, nil
}

func (s *Store) effects(from, to *config.File) []Effect {
	var effects []Effect
	for _, m := range s.cache.View().Where((*membership.Member).Accepted) {
		if services := disturbs(from, to, m); len(services) > 0 {
			addresses := ranges.Strings(to.Node(m.Name).Network.Addresses())
			effects = append(effects, Effect{Node: m.Name, Disturbs: services, Addresses: addresses})
		}
	}
	return effects
}

func (s *Store) difference(from, to *config.File) (string, error) {
	before, err := s.hideSecrets(from).YAML()
	if err != nil {
		return "", err
	}
	after, err := s.hideSecrets(to).YAML()
	if err != nil {
		return "", err
	}
	return difflib.GetUnifiedDiffString(difflib.UnifiedDiff{
		A:       slices.Collect(strings.Lines(string(before))),
		B:       slices.Collect(strings.Lines(string(after))),
		Context: 3,
	})
}

// begin makes a revision the target, in one transaction with the writes that store it.
func (s *Store) begin(ctx context.Context, h Head, number int64, ops ...clientv3.Op) error {
	ops = append(ops, clientv3.OpDelete(reportsPrefix, clientv3.WithPrefix()))
	if len(h.History) > maxOldRevisions {
		i := slices.IndexFunc(h.History, func(r Revision) bool { return r.Number != h.Base })
		oldest := h.History[i].Number
		ops = append(ops, clientv3.OpDelete(fileKey(oldest)), clientv3.OpDelete(consentKey(oldest)))
		h.History = slices.Delete(h.History, i, i+1)
	}
	h.Target = number
	h.History = append(h.History, Revision{Number: number, Time: time.Now(), State: RollingOut})
	committed, err := s.commit(ctx, h, ops...)
	if err != nil {
		return err
	}
	if !committed {
		return membership.RefuseAs(membership.Denied, reason.ConfigConflict,
			"somebody else is changing the configuration; this change was not applied")
	}
	return nil
}
