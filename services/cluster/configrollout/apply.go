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
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// A Change is asked for.
type Change struct {
	// Text is a file, and Name is for its errors. Without one, the change goes back to the revision To, or with 0 to the one before.
	Name string
	Text []byte
	To   int64
	// Base, unless it is 0, must be the revision in force.
	Base   int64
	DryRun bool
	// AgreedPlan is the Plan of a dry run. A change that deletes an object needs it, and it must still hold.
	AgreedPlan string
}

// An Outcome is what a change does.
type Outcome struct {
	// Revision is the new one. It is 0 for a dry run, and when nothing differs.
	Base, Revision int64
	Difference     string
	Effects        []Effect
	// Removals are of the objects that are dropped from add-ons, and Plan is their digest.
	Removals []kubelink.Removal
	Plan     string
}

// An Effect is on one node.
type Effect struct {
	Node     string
	Disturbs []string
	// Addresses are its static ones from then on.
	Addresses []string
}

// mark is keyed, so that it does not help to guess a password.
func (s *Store) mark(secret config.Secret) config.Secret {
	return config.Mark(s.key[0].Digest("configuration", []byte(secret)))
}

func (s *Store) hidden(f *config.File) *config.File {
	f = f.Clone()
	f.MapSecrets(s.mark)
	return f
}

// Get returns a revision with its secrets hidden; with 0, the one in force.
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
	return s.hidden(f), number, nil
}

// reveal puts back each secret that a mark stands for, from the newest revision that has it.
func (s *Store) reveal(ctx context.Context, h Head, f *config.File) error {
	var missing []string
	for _, r := range slices.Backward(h.History) {
		old, err := s.file(ctx, r.Number)
		if err != nil {
			return err
		}
		known := map[string]config.Secret{}
		old.Clone().
			MapSecrets(func(secret config.Secret) config.Secret { known[string(s.mark(secret))] = secret; return secret })
		missing = nil
		f.MapSecrets(func(secret config.Secret) config.Secret {
			mark := strings.TrimSpace(string(secret))
			if secret.Hidden() && known[mark] == "" {
				missing = append(missing, mark)
			}
			return cmp.Or(known[mark], secret)
		})
		if missing == nil {
			return nil
		}
	}
	if slices.Contains(missing, "(hidden)") {
		return membership.Refuse(
			membership.Invalid,
			`the file has "(hidden)" in place of values, as a reader's copy does; have an admin run "keelson config get"`,
		)
	}
	return membership.Refuse(
		membership.Invalid,
		"this cluster holds no secret for %.200s; write the secret itself",
		strings.Join(missing, ", "),
	)
}

func (s *Store) wanted(ctx context.Context, h Head, c Change) (*config.File, error) {
	if c.Text == nil {
		for _, r := range slices.Backward(h.History) {
			if c.To == 0 && r.State == Applied && r.Number < h.Base {
				c.To = r.Number
			}
		}
		if c.To == 0 {
			return nil, membership.Refuse(membership.NotFound, "there is no revision before %d", h.Base)
		}
		return s.file(ctx, c.To)
	}
	f, err := config.Parse(c.Name, c.Text)
	if err != nil {
		return nil, membership.Refuse(membership.Invalid, "%v", err)
	}
	base, err := s.file(ctx, h.Base)
	if err != nil {
		return nil, err
	}
	f.Cluster.Slowdown = cmp.Or(
		f.Cluster.Slowdown,
		base.Cluster.Slowdown,
	) // "keelson up" may have set it
	if k := &f.Cluster.Kubernetes; base.Cluster.Kubernetes.PodNetwork == config.PodNetworkRouted { // and this too
		k.PodNetwork = cmp.Or(k.PodNetwork, config.PodNetworkRouted)
	}
	f.SetDefaults()
	if err := s.reveal(ctx, h, f); err != nil {
		return nil, err
	}
	faults := []error{f.Validate()}
	faults = append(faults, f.Cluster.CheckChange(&base.Cluster))
	faults = append(faults, checkMembers(s.book.View(), f))
	if err := errors.Join(faults...); err != nil {
		return nil, membership.Refuse(membership.Invalid, "%s: %v", c.Name, err)
	}
	return f, nil
}

func checkMembers(v membership.View, f *config.File) (faults error) {
	for _, m := range v.Where(func(m *membership.Member) bool { return !m.Leaving }) {
		own := f.Node(m.Name)
		if len(own.Roles) > 0 && !slices.Equal(own.Roles, m.Roles) {
			faults = errors.Join(
				faults,
				fmt.Errorf(
					`the roles of %s are %s; change them first, with "keelson nodes roles"`,
					m.Name,
					strings.Join(m.Roles, " and "),
				),
			)
		}
		if _, known := f.Cluster.Groups[m.Group]; !known && m.Group != "" && own.Group == "" {
			faults = errors.Join(
				faults,
				fmt.Errorf("the token of %s put it in the group %s, which is missing", m.Name, m.Group),
			)
		}
		if slices.Contains(f.Cluster.Kubernetes.ExtraSANs, m.Name) && !m.Has(config.Controller) {
			faults = errors.Join(faults, fmt.Errorf("%s is a worker's name, and cannot be among the extraSANs", m.Name))
		}
		if r := v.Records[m.Name]; r != nil && r.Address.String() == f.Cluster.Kubernetes.VirtualIP {
			faults = errors.Join(faults, fmt.Errorf("the virtual IP is the address of %s", m.Name))
		}
	}
	return faults
}

// Apply begins the rollout of a change.
func (s *Store) Apply(ctx context.Context, c Change) (Outcome, error) {
	h, err := s.Head(ctx)
	switch {
	case err != nil:
		return Outcome{}, err
	case h.Target != 0:
		return Outcome{}, membership.Refuse(membership.Denied,
			`revision %d is still being rolled out or undone; see "keelson config history"`, h.Target)
	case c.Base != 0 && c.Base != h.Base:
		return Outcome{}, membership.Refuse(membership.Denied,
			"revision %d is in force, not %d: somebody else has changed the configuration", h.Base, c.Base)
	}
	base, err := s.file(ctx, h.Base)
	if err != nil {
		return Outcome{}, err
	}
	f, err := s.wanted(ctx, h, c)
	if err != nil {
		return Outcome{}, err
	}
	number := h.newest().Number + 1
	put, err := s.putFile(number, f) // a dry run, too, refuses a file that is too large
	if err != nil {
		return Outcome{}, err
	}
	out := Outcome{Base: h.Base, Effects: s.effects(base, f)}
	out.Difference, err = s.difference(base, f)
	if err != nil || out.Difference == "" {
		return out, err
	}
	removals, consent, err := s.planRemovals(ctx, h.Base, base.Cluster.Addons, f.Cluster.Addons)
	if err != nil {
		return Outcome{}, err
	}
	out.Removals, out.Plan = removals, digest(removals)
	if c.DryRun {
		return out, nil
	}
	if err := checkAgreed(c.AgreedPlan, removals); err != nil {
		return Outcome{}, err
	}
	agreed, err := putConsent(number, consent)
	if err != nil {
		return Outcome{}, err
	}
	if err := s.begin(ctx, h, number, put, agreed); err != nil {
		return Outcome{}, err
	}
	out.Revision = number
	return out, nil
}

func (s *Store) effects(from, to *config.File) (effects []Effect) {
	for _, m := range s.book.View().Where((*membership.Member).Accepted) {
		if services := disturbs(from, to, m); len(services) > 0 {
			effects = append(effects, Effect{m.Name, services, ranges.Strings(to.Node(m.Name).Network.Addresses())})
		}
	}
	return effects
}

// begin makes a revision the target, in one transaction with the writes that store it.
func (s *Store) begin(ctx context.Context, h Head, number int64, ops ...clientv3.Op) error {
	ops = append(ops, clientv3.OpDelete(reportsPrefix, clientv3.WithPrefix()))
	if len(h.History) > kept {
		i := slices.IndexFunc(h.History, func(r Revision) bool { return r.Number != h.Base })
		oldest := h.History[i].Number
		ops = append(ops, clientv3.OpDelete(fileKey(oldest)), clientv3.OpDelete(consentKey(oldest)))
		h.History = slices.Delete(h.History, i, i+1)
	}
	h.Target = number
	h.History = append(h.History, Revision{Number: number, Time: time.Now(), State: RollingOut})
	first, err := s.commit(ctx, h, ops...)
	if err == nil && !first {
		return membership.Refuse(membership.Denied,
			"somebody else is changing the configuration; this change was not applied")
	}
	return err
}

func (s *Store) difference(from, to *config.File) (string, error) {
	a, err := s.hidden(from).YAML()
	if err != nil {
		return "", err
	}
	b, err := s.hidden(to).YAML()
	if err != nil {
		return "", err
	}
	return difflib.GetUnifiedDiffString(difflib.UnifiedDiff{
		A:       slices.Collect(strings.Lines(string(a))),
		B:       slices.Collect(strings.Lines(string(b))),
		Context: 3,
	})
}
