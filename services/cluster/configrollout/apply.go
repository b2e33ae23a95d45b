package configrollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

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
	// Manifests, by add-on, take the place of manifests that are empty in Text.
	Manifests map[string]string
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
	// NewKernelArguments names the nodes whose kernel arguments or module parameters change.
	NewKernelArguments []string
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

// Apply checks a change and starts its rollout. It does not wait for that to end.
func (s *Store) Apply(ctx context.Context, c Change) (Outcome, error) {
	h, err := s.Head(ctx)
	if err != nil {
		return Outcome{}, err
	}
	if err := h.checkReadyFor(c); err != nil {
		return Outcome{}, err
	}
	base, err := s.contents(ctx, h.Base)
	if err != nil {
		return Outcome{}, err
	}
	next, err := s.requested(ctx, h, base, c)
	if err != nil {
		return Outcome{}, err
	}
	if err := checkLinks(s.cache.View(), base.file, next.file); err != nil {
		return Outcome{}, err
	}
	if err := checkCloudSettings(s.cache.View(), base.file, next.file); err != nil {
		return Outcome{}, err
	}
	if err := checkPlatforms(s.cache.View(), base.file, next.file); err != nil {
		return Outcome{}, err
	}
	if err := checkEndpoint(s.cache.View(), base.file, next.file); err != nil {
		return Outcome{}, err
	}
	// These come this early so that a dry run also refuses a file that is too large.
	packed, err := s.pack(next)
	if err != nil {
		return Outcome{}, err
	}
	number := h.newest().Number + 1
	putFile, err := s.putFile(number, packed.file)
	if err != nil {
		return Outcome{}, err
	}
	out, consent, err := s.outcome(ctx, h.Base, base, next)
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
	if err := s.begin(ctx, h, number, packed, putFile, putAgreed); err != nil {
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

// requested returns the configuration that a change asks for. base is the one in force.
func (s *Store) requested(ctx context.Context, h Head, base contents, c Change) (contents, error) {
	if c.Text == nil {
		number := cmp.Or(c.To, h.previous())
		if number == 0 {
			return contents{}, membership.Refuse(membership.NotFound, "there is no revision before %d", h.Base)
		}
		earlier, err := s.contents(ctx, number)
		if err != nil {
			return contents{}, err
		}
		// An earlier revision may lack a key that objects are now stored with.
		if err := earlier.file.Cluster.CheckChange(&base.file.Cluster); err != nil {
			return contents{}, membership.Refuse(membership.Invalid, "revision %d: %v", number, err)
		}
		return earlier.sharing(base), nil
	}
	f, err := requestedFile(base.file, c)
	if err != nil {
		return contents{}, err
	}
	texts, err := takeManifests(f, c)
	if err != nil {
		return contents{}, err
	}
	if err := s.revealSecrets(ctx, h, f, texts); err != nil {
		return contents{}, err
	}
	invalid := f.Validate()
	unchangeable := f.Cluster.CheckChange(&base.file.Cluster)
	conflicts := checkMembers(s.cache.View(), f)
	if err := errors.Join(invalid, unchangeable, conflicts); err != nil {
		return contents{}, membership.Refuse(membership.Invalid, "%s: %v", c.Name, err)
	}
	manifests, err := s.readNew(texts, base)
	if err != nil {
		return contents{}, membership.Refuse(membership.Invalid, "%s: %v", c.Name, err)
	}
	return contents{file: f, manifests: manifests}, nil
}

// requestedFile reads a change's text, and fills in its defaults.
func requestedFile(base *config.File, c Change) (*config.File, error) {
	if len(c.Text) > config.MaxSize {
		return nil, membership.Refuse(membership.Invalid, "%s is larger than %d MiB; "+
			"use the keelson command of this release, or call ApplyLargeConfig", c.Name, config.MaxSize>>20)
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
	return f, nil
}

// takeManifests empties a file's manifests. It returns its add-ons with them, or with those that were sent apart.
func takeManifests(f *config.File, c Change) ([]config.Addon, error) {
	addons, unused := slices.Clone(f.Cluster.Addons), maps.Clone(c.Manifests)
	for i, a := range addons {
		if text, apart := unused[a.Name]; apart && a.Manifest == "" {
			addons[i].Manifest = text
			delete(unused, a.Name)
		}
		f.Cluster.Addons[i].Manifest = ""
	}
	if names := slices.Sorted(maps.Keys(unused)); len(names) > 0 {
		return nil, membership.Refuse(membership.Invalid,
			"%s has no add-on %.100q with an empty manifest", c.Name, names[0])
	}
	return addons, nil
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
		if f.Cluster.Endpoint == m.Name {
			errs = append(errs, fmt.Errorf("%s is a node's name, and cannot be the endpoint", m.Name))
		}
		if r := v.Records[m.Name]; r != nil && r.Address.String() == f.Cluster.Endpoint {
			errs = append(errs, fmt.Errorf("the endpoint is the address of %s, and must be a load balancer's", m.Name))
		}
		if r := v.Records[m.Name]; r != nil && r.Address.String() == f.Cluster.Kubernetes.VirtualIP {
			errs = append(errs, fmt.Errorf("the virtual IP is the address of %s", m.Name))
		}
	}
	return errors.Join(errs...)
}

// outcome returns what a change from the revision in force would do, and the consent to store if the operator agrees.
func (s *Store) outcome(ctx context.Context, base int64, from, to contents) (Outcome, kubelink.Consent, error) {
	difference, err := s.difference(ctx, from, to)
	if err != nil {
		return Outcome{}, kubelink.Consent{}, err
	}
	out := Outcome{Base: base, Difference: difference, Effects: s.effects(from.file, to.file)}
	members := s.cache.View().Where((*membership.Member).Accepted)
	out.NewKernelArguments = withNewKernelArguments(members, from.file, to.file)
	if difference == "" {
		return out, kubelink.Consent{}, nil
	}
	removals, consent, err := s.planRemovals(ctx, base, from, to)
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

// begin stores the pieces of a revision, and then makes it the target, in one transaction with the writes that store
// it. Until that transaction nothing refers to the new pieces.
func (s *Store) begin(ctx context.Context, h Head, number int64, next packed, ops ...clientv3.Op) error {
	used, err := s.piecesInUse(ctx, h)
	if err != nil {
		return err
	}
	w, err := s.takeTurn(ctx, h)
	if err != nil {
		return err
	}
	before := used.of(h.History)
	if err := w.store(ctx, next, before); err != nil {
		return err
	}
	used[number] = next.used
	history := append(slices.Clone(h.History), Revision{Number: number, Time: time.Now(), State: RollingOut})
	kept, forgotten := used.trim(history, h.Base, historyBudget(next.file))
	ops = append(ops, clientv3.OpDelete(reportsPrefix, clientv3.WithPrefix()))
	for _, old := range forgotten {
		ops = append(ops, clientv3.OpDelete(fileKey(old)), clientv3.OpDelete(consentKey(old)))
	}
	h.Target, h.History = number, kept
	committed, err := s.commitIf(ctx, h, []clientv3.Cmp{w.hasTurn()}, ops...)
	if err != nil {
		return err
	}
	if !committed {
		return errChangedMeanwhile()
	}
	_, _ = w.collect(ctx, used.of(kept)) // The change is made, and the next one collects what this leaves.
	return nil
}

func errChangedMeanwhile() error {
	return membership.RefuseAs(membership.Denied, reason.ConfigConflict,
		"somebody else is changing the configuration; this change was not applied")
}
