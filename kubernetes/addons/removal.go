package addons

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// A removal is what is to become of an object that the inventory lists, and no add-on names.
type removal struct {
	kubelink.Removal
	place place
	// live is the object. It is nil if all there is to do is to drop its record.
	live *unstructured.Unstructured
	// unknown is why the object could not be read.
	unknown error
}

// removals decides what becomes of each dropped object, and changes nothing. Both the plan and the pruning use it.
func (c client) removals(ctx context.Context, inv *inventory, addons []kubelink.Outline) ([]removal, error) {
	dropped := droppedRecords(inv, addons)
	if len(dropped) == 0 {
		return nil, nil
	}
	c.mapper.Reset() // a kind that it does not know yet would hide an owner
	staying, wanted := c.findWanted(ctx, inv, addons)
	var removals []removal
	for _, r := range dropped {
		rm := c.removalOf(ctx, r, wanted)
		if slices.ContainsFunc(addons, func(a kubelink.Outline) bool { return a.Name == rm.Addon && a.Unreadable }) {
			continue // The part of its manifest that cannot be read may name it.
		}
		if rm.live != nil && rm.Stays != "" {
			staying = append(staying, dependent{rm.Object, rm.live.GetOwnerReferences()})
		}
		removals = append(removals, rm)
	}
	goes := func(rm removal) bool { return rm.live != nil && rm.Stays == "" }
	if !slices.ContainsFunc(removals, goes) {
		return removals, nil
	}
	owners, err := c.ownersToSpare(ctx, staying)
	if err != nil {
		return nil, fmt.Errorf("find what would go with the dropped objects: %w", err)
	}
	for i, rm := range removals {
		if !goes(rm) {
			continue
		}
		if owned, ok := owners[rm.live.GetUID()]; ok {
			removals[i].Stays = fmt.Sprintf("%s would go with it", owned)
		}
	}
	return removals, nil
}

// droppedRecords returns the records that no add-on names, in the order in which to delete their objects.
func droppedRecords(inv *inventory, addons []kubelink.Outline) []record {
	named := map[config.ObjectName]bool{}
	for _, a := range addons {
		for _, name := range a.Objects {
			named[name] = true
			name.Namespace = "" // as it is recorded if its kind has none, whatever the manifest says
			named[name] = true
		}
	}
	return slices.DeleteFunc(inv.sorted(), func(r record) bool { return named[r.ObjectName] })
}

// findWanted returns the objects that the add-ons name, and their UIDs. Two API groups may serve one object, so only
// the UID shows that a dropped name is still wanted.
func (c client) findWanted(
	ctx context.Context, inv *inventory, addons []kubelink.Outline,
) ([]dependent, map[types.UID]bool) {
	var found []dependent
	uids, lists := map[types.UID]bool{}, c.newListing()
	for _, a := range addons {
		for _, name := range a.Objects {
			// An error must not hold up other add-ons, and this one is pruned only after its records are written.
			p, err := c.locate(name)
			if err != nil {
				continue
			}
			uids[inv.records[p.name].UID] = true
			if live, err := lists.find(ctx, p); err == nil && live != nil {
				uids[live.UID] = true
				found = append(found, dependent{p.name, live.OwnerReferences})
			}
		}
	}
	return found, uids
}

// removalOf judges one dropped object by itself, without regard to what it owns.
func (c client) removalOf(ctx context.Context, r record, wanted map[types.UID]bool) removal {
	rm := removal{Removal: kubelink.Removal{Object: r.ObjectName, DeleteWith: deleteCommand(r.ObjectName)}}
	p, live, err := c.find(ctx, r.ObjectName)
	if err != nil {
		rm.unknown, rm.Stays = err, fmt.Sprintf("it cannot be looked at: %.200v", err)
		return rm
	}
	if live == nil || live.GetDeletionTimestamp() != nil || wanted[live.GetUID()] {
		return rm
	}
	rm.Addon = live.GetLabels()[layout.AddonLabel]
	if rm.Addon == "" {
		// Somebody has taken it from the add-on, and the inventory alone gives no right to it.
		return rm
	}
	rm.place, rm.live, rm.Stays = p, live, reasonToStay(r, live)
	return rm
}

// reasonToStay judges an object by itself. It returns "" for one that may be deleted.
func reasonToStay(r record, live *unstructured.Unstructured) string {
	if reason := reasonToKeepKind(r.ObjectName); reason != "" {
		return reason
	}
	whenDeleted, _, _ := unstructured.NestedString(live.Object,
		"spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
	finalizers := slices.DeleteFunc(live.GetFinalizers(), func(name string) bool {
		return name == metav1.FinalizerDeleteDependents || name == metav1.FinalizerOrphanDependents
	})
	switch {
	case config.HandlingOf(live.GetAnnotations()).Keep:
		return "its resource policy is keep"
	case !r.Created || r.UID != live.GetUID():
		return "the add-on is not known to have created it"
	case whenDeleted == "Delete": // its claims may not name it as their owner yet
		return "its claims would go with it"
	case len(finalizers) > 0 && !scheme.Scheme.IsGroupRegistered(r.Group):
		return fmt.Sprintf("its finalizer %s may delete data", finalizers[0])
	}
	return ""
}
