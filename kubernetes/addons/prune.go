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
func (k *keeper) prune(ctx context.Context, r *round, consent kubelink.Consent) error {
	fates, err := k.client.fates(ctx, r.inventory, k.addons)
	if err != nil {
		return err
	}
	for _, f := range fates {
		if k.inForce() != k.revision { // the next one may want it back
			return nil
		}
		if f.unknown != nil {
			r.tell(inventoryName, failed, fmt.Sprintf("read %s: %.500v", f.Object, f.unknown))
			continue
		}
		if f.live == nil {
			delete(r.inventory.records, f.Object)
			continue
		}
		if other := k.awaited(r, f.Addon, consent); other != "" {
			r.tell(f.Addon, waiting, fmt.Sprintf("%s stays until %s is applied", f.Object, other))
			continue
		}
		if f.Stays == "" && !slices.Contains(consent.Delete, f.Object) {
			f.Stays = "nobody was asked about deleting it"
		}
		if err := k.remove(ctx, f); err != nil && !apierrors.IsNotFound(err) {
			r.tell(f.Addon, failed, fmt.Sprintf("%.500v", err))
			continue
		}
		delete(r.inventory.records, f.Object)
	}
	return nil
}

// awaited returns an add-on that must be applied whole before what was dropped from this one is touched, or "".
func (k *keeper) awaited(r *round, name string, consent kubelink.Consent) string {
	declared := slices.ContainsFunc(k.addons, func(a addon) bool { return a.Name == name })
	for _, a := range k.addons {
		matters := a.Name == name || !declared && slices.Contains(consent.Successors, a.Name)
		if matters && !r.whole[a.Name] {
			return a.Name
		}
	}
	return ""
}

func (k *keeper) remove(ctx context.Context, f fate) error {
	if f.Stays != "" {
		if err := k.client.release(ctx, f.place); err != nil {
			return fmt.Errorf("release %s: %w", f.Object, err)
		}
		k.log.Info(fmt.Sprintf("released %s from %s: %s; to delete it: %s", f.Object, f.Addon, f.Stays, f.DeleteWith))
		return nil
	}
	if err := k.client.delete(ctx, f.place, f.live.GetUID()); err != nil {
		return fmt.Errorf("delete %s: %w", f.Object, err)
	}
	k.log.Info(fmt.Sprintf("deleted %s, which was dropped from %s", f.Object, f.Addon))
	return nil
}
