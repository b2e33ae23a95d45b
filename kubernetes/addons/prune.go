package addons

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// prune deletes or releases what has been dropped. It decides afresh, so an object that was to go stays after all
// if it has come to own a claim.
func (ap *applier) prune(ctx context.Context, r *round, consent kubelink.Consent) error {
	removals, err := ap.client.removals(ctx, r.inventory, outlines(ap.addons))
	if err != nil {
		return err
	}
	for _, rm := range removals {
		if ap.inForce() != ap.revision { // the next one may want it back
			return nil
		}
		if rm.unknown != nil {
			r.report(inventoryName, failed, fmt.Sprintf("read %s: %.500v", rm.Object, rm.unknown))
			continue
		}
		if rm.live == nil {
			delete(r.inventory.records, rm.Object)
			continue
		}
		if other := ap.awaited(r, rm.Addon, consent); other != "" {
			r.report(rm.Addon, waiting, fmt.Sprintf("%s stays until %s is applied", rm.Object, other))
			continue
		}
		if rm.Stays == "" && !slices.Contains(consent.Delete, rm.Object) {
			rm.Stays = "nobody was asked about deleting it"
		}
		if err := ap.remove(ctx, rm); err != nil && !apierrors.IsNotFound(err) {
			r.report(rm.Addon, failed, fmt.Sprintf("%.500v", err))
			continue
		}
		delete(r.inventory.records, rm.Object)
	}
	return nil
}

// awaited returns an add-on that must be applied in full before what was dropped from this one is touched, or "".
func (ap *applier) awaited(r *round, name string, consent kubelink.Consent) string {
	declared := slices.ContainsFunc(ap.addons, func(a addon) bool { return a.Name == name })
	for _, a := range ap.addons {
		matters := a.Name == name || !declared && slices.Contains(consent.Successors, a.Name)
		if matters && !r.complete[a.Name] {
			return a.Name
		}
	}
	return ""
}

func (ap *applier) remove(ctx context.Context, rm removal) error {
	if rm.Stays != "" {
		if err := ap.client.release(ctx, rm.place); err != nil {
			return fmt.Errorf("release %s: %w", rm.Object, err)
		}
		ap.log.Info(fmt.Sprintf("released %s from %s: %s; to delete it: %s",
			rm.Object, rm.Addon, rm.Stays, rm.DeleteWith))
		return nil
	}
	if err := ap.client.delete(ctx, rm.place, rm.live.GetUID()); err != nil {
		return fmt.Errorf("delete %s: %w", rm.Object, err)
	}
	ap.log.Info(fmt.Sprintf("deleted %s, which was dropped from %s", rm.Object, rm.Addon))
	return nil
}
