package addons

import (
	"errors"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// A history is a cluster to which an operator, other users and chance do things in any order.
type history struct {
	*apiserver
	t        *rapid.T
	applier  *applier
	declared kubelink.Declared
	// wanted has the add-on of each object that the revision in force names.
	wanted map[string]string
	// unwritable makes every write of the inventory fail.
	unwritable bool
}

func allNames() []string { return []string{"a", "b", "c", "claim"} }

// A failure prints its seed, and -rapid.seed replays it.
func TestAnObjectIsDeletedOnlyIfEveryConditionHolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := &history{apiserver: newAPIServer(), t: t}
		h.deleting = h.checkDeletion
		h.inventory.PrependReactor("*", "*", func(action k8stesting.Action) (bool, runtime.Object, error) {
			return h.unwritable && action.GetVerb() != "get", nil, errors.New("etcd is full")
		})
		h.restart()
		h.revise()
		events := []func(){h.revise, h.revise, h.revise, h.restart, h.replace, h.adopt, h.refuse, h.toggleWritable}
		for range rapid.IntRange(4, 16).Draw(t, "events") {
			h.applier.applyAll(t.Context(), h.declared)
			events[rapid.IntRange(0, len(events)-1).Draw(t, "event")]()
		}
		h.checkConvergence()
	})
}

func (h *history) name() string { return rapid.SampledFrom(allNames()).Draw(h.t, "name") }

func (h *history) restart()        { h.applier = h.newApplier() }
func (h *history) toggleWritable() { h.unwritable = !h.unwritable }

func (h *history) refuse() {
	name := h.name()
	h.refuses[name] = !h.refuses[name]
}

// replace makes an object by hand. If there was one, its label is copied, as from "kubectl get".
func (h *history) replace() {
	name := h.name()
	old, fresh := h.objects[name], h.put(name)
	if old != nil {
		fresh.SetLabels(old.GetLabels())
	}
}

// adopt makes some object the owner of the claim.
func (h *history) adopt() {
	if owner := h.name(); owner != "claim" && h.objects[owner] != nil && h.objects["claim"] != nil {
		h.own(owner, "claim")
	}
}

// revise puts each object in one of two add-ons or in none. The operator may agree to the plan.
func (h *history) revise() {
	h.wanted = map[string]string{}
	objects := map[string][]string{}
	for _, name := range allNames() {
		if addon := rapid.SampledFrom([]string{"shop", "", "web"}).Draw(h.t, "add-on of "+name); addon != "" {
			h.wanted[name], objects[addon] = addon, append(objects[addon], name)
		}
	}
	var addons []config.Addon
	for _, name := range []string{"shop", "web"} {
		if len(objects[name]) > 0 {
			addons = append(addons, addonOf(name, objects[name]...))
		}
	}
	h.declared = revision(h.declared.Revision+1, addons...)
	if rapid.Bool().Draw(h.t, "unasked") {
		return
	}
	var proposal kubelink.Proposal
	for _, a := range addons {
		proposal.Addons = append(proposal.Addons, outlines([]addon{read(a, "")})...)
	}
	plan := must(planner{h.applier.client, h.applier.store}.plan(h.t.Context(), proposal))
	for _, removal := range plan {
		if removal.Stays == "" {
			h.declared.Consent.Delete = append(h.declared.Consent.Delete, removal.Object)
		}
	}
}

func (h *history) checkDeletion(o *unstructured.Unstructured) {
	name := o.GetName()
	switch {
	case name == "claim":
		h.t.Errorf("the claim is deleted")
	case h.wanted[name] != "":
		h.t.Errorf("%s is deleted, although %s names it", name, h.wanted[name])
	case !h.created[o.GetUID()]:
		h.t.Errorf("%s is deleted, although no add-on created it", name)
	case !slices.Contains(h.declared.Consent.Delete, objectName(name)):
		h.t.Errorf("%s is deleted, although nobody agreed", name)
	}
	if claim := h.objects["claim"]; claim != nil {
		for _, owner := range claim.GetOwnerReferences() {
			if owner.UID == o.GetUID() {
				h.t.Errorf("%s is deleted, although it owns the claim", name)
			}
		}
	}
	for other, addon := range h.wanted {
		if addon == o.GetLabels()[layout.AddonLabel] && h.objects[other] == nil {
			h.t.Errorf("%s is deleted before %s of its add-on exists", name, other)
		}
	}
}

// checkConvergence ends all faults. One round must then apply everything, and leave no record of anything else.
func (h *history) checkConvergence() {
	clear(h.refuses)
	h.unwritable = false
	for _, state := range h.applier.applyAll(h.t.Context(), h.declared) {
		if state.State != applied {
			h.t.Errorf("%+v", state)
		}
	}
	records := must(h.newApplier().store.load(h.t.Context())).records
	for _, name := range allNames() {
		_, recorded := records[objectName(name)]
		addon, wanted := h.wanted[name]
		if recorded != wanted || (wanted && h.labelOf(name) != addon) {
			h.t.Errorf("%s is %s, and should be %q; it is in the inventory: %t", name, h.labelOf(name), addon, recorded)
		}
	}
}
