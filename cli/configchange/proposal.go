package configchange

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
)

// planTime is what a controller may need, beyond the time of any call, to look at all objects of the add-ons.
const planTime = time.Minute

// A proposal is a change of the configuration.
type proposal interface {
	send(ctx context.Context, s *conn.Session, t terms) (*nodev1.ConfigChange, error)
	// timeout is the time for one send.
	timeout() time.Duration
	// addons returns the add-ons that there would be after the change.
	addons(ctx context.Context, s *conn.Session, base int64) ([]config.Addon, error)
}

// terms are the conditions on which a controller is to take a proposal.
type terms struct {
	base       int64
	dryRun     bool
	agreedPlan string
}

type fileProposal struct {
	name string
	text []byte
	file *config.File
}

func (p fileProposal) send(ctx context.Context, s *conn.Session, t terms) (*nodev1.ConfigChange, error) {
	return s.Cluster().ApplyConfig(ctx, &nodev1.ApplyConfigRequest{
		Name:         p.name,
		Text:         p.text,
		BaseRevision: t.base,
		DryRun:       t.dryRun,
		AgreedPlan:   t.agreedPlan,
	})
}

func (p fileProposal) timeout() time.Duration {
	if len(p.file.Cluster.Addons) == 0 {
		return conn.CallTimeout
	}
	return timeoutFor(config.ManifestsSize(p.file.Cluster.Addons)) + planTime
}

func (p fileProposal) addons(context.Context, *conn.Session, int64) ([]config.Addon, error) {
	return p.file.Cluster.Addons, nil
}

// A rollbackProposal goes back to a revision, or with 0 to the one that was in force before.
type rollbackProposal struct{ to int64 }

func (p rollbackProposal) send(ctx context.Context, s *conn.Session, t terms) (*nodev1.ConfigChange, error) {
	return s.Cluster().RollBackConfig(ctx, &nodev1.RollBackConfigRequest{
		Revision:     p.to,
		BaseRevision: t.base,
		DryRun:       t.dryRun,
		AgreedPlan:   t.agreedPlan,
	})
}

func (rollbackProposal) timeout() time.Duration { return conn.CallTimeout + planTime }

func (p rollbackProposal) addons(ctx context.Context, s *conn.Session, base int64) ([]config.Addon, error) {
	rows, err := revisions(ctx, s)
	if err != nil {
		return nil, err
	}
	for _, r := range slices.Backward(rows) {
		if p.to == 0 && r.State == "applied" && r.Revision < base {
			p.to = r.Revision
		}
	}
	return storedAddons(ctx, s, p.to)
}

func storedAddons(ctx context.Context, s *conn.Session, revision int64) ([]config.Addon, error) {
	reply, err := s.Cluster().GetConfig(ctx, &nodev1.GetConfigRequest{Revision: revision})
	if err != nil {
		return nil, err
	}
	f, err := Parse(reply)
	if err != nil {
		return nil, err
	}
	return f.Cluster.Addons, nil
}

// refuseUnplannedDrops is for a controller that has not been upgraded. It makes no plan, and deletes all that is
// dropped from an add-on, even a Namespace.
func refuseUnplannedDrops(ctx context.Context, s *conn.Session, p proposal, base int64) error {
	from, err := storedAddons(ctx, s, base)
	if err != nil {
		return err
	}
	to, err := p.addons(ctx, s, base)
	if err != nil {
		return err
	}
	if what := firstDropped(from, to); what != "" {
		return fmt.Errorf("this drops %s from an add-on, and the controller runs a release that would delete it "+
			`whatever it holds; run "keelson upgrade" first`, what)
	}
	return nil
}

// firstDropped names an object that is in the first add-ons and not in the second, or returns "".
// A cluster hides the Secrets of add-ons, so those are only counted.
func firstDropped(from, to []config.Addon) string {
	if dropped := config.Dropped(from, to); len(dropped) > 0 {
		return dropped[0].String()
	}
	if countSecrets(to) < countSecrets(from) {
		return "a Secret"
	}
	return ""
}

func countSecrets(addons []config.Addon) (count int) {
	f := config.File{Cluster: config.Cluster{Addons: slices.Clone(addons)}}
	f.MapSecrets(func(s config.Secret) config.Secret {
		// A document that cannot be read is hidden too, but config.Dropped reports those.
		if _, err := (config.Addon{Manifest: string(s)}).Objects(); err == nil {
			count++
		}
		return s
	})
	return count
}

func writePlan(out io.Writer, plan *nodev1.ConfigChange) {
	ui.WriteText(out, plan.GetDifference())
	for _, e := range plan.GetEffects() {
		ui.WriteText(out, fmt.Sprintf("%s will restart: %s\n", e.GetNode(), strings.Join(e.GetServices(), ", ")))
	}
	if len(plan.GetEffects()) == 0 {
		ui.WriteText(out, "Nothing will restart.\n")
	}
	writeKernelNote(out, plan.GetNewKernelArguments())
	for _, r := range plan.GetRemovals() {
		if r.GetStays() != "" {
			ui.WriteText(out, fmt.Sprintf("%s will be released, and stays: %s.\n  To delete it: %s\n",
				removed(r), r.GetStays(), r.GetDeleteWith()))
		}
	}
	for _, r := range plan.GetRemovals() { // last, so that they are next to the question
		if r.GetStays() == "" {
			ui.WriteText(out, fmt.Sprintf("%s will be deleted: it is dropped from %s.\n", removed(r), r.GetAddon()))
		}
	}
}

func removed(r *nodev1.AddonRemoval) config.ObjectName {
	return config.ObjectName{Group: r.GetGroup(), Kind: r.GetKind(), Namespace: r.GetNamespace(), Name: r.GetName()}
}

// deletions returns what to ask about, or "" for a plan that deletes nothing.
func deletions(plan *nodev1.ConfigChange) string {
	going := slices.DeleteFunc(slices.Clone(plan.GetRemovals()), func(r *nodev1.AddonRemoval) bool {
		return r.GetStays() != ""
	})
	switch len(going) {
	case 0:
		return ""
	case 1:
		return fmt.Sprintf("deletes %s, with what it owns", removed(going[0]))
	}
	return fmt.Sprintf("deletes the %d objects that are listed, with what they own", len(going))
}
