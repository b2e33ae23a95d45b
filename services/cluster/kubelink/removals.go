package kubelink

import "github.com/keelson-os/keelson/api/config"

// A Proposal asks what would become of the objects that a change of add-ons drops. PID 1 posts it as JSON to
// layout.AddonPlanSocket, and the answer is a list of [Removal].
type Proposal struct {
	// Base is the revision in force, or 0 if that has no add-ons.
	Base   int64
	Addons []Outline
}

// An Outline is an add-on as a plan needs it.
type Outline struct {
	Name string
	// Objects each have a namespace, whatever their kind.
	Objects []config.ObjectName
	// Unreadable says that its manifest may have more objects than these.
	Unreadable bool
}

// A Removal is what becomes of an object that no add-on names any more.
type Removal struct {
	Object config.ObjectName
	// Addon is the one that had it.
	Addon string
	// Stays is why it is released, and so left in the cluster. It is empty for an object that is deleted.
	Stays string
	// DeleteWith is the command that deletes it.
	DeleteWith string
}

// Consent is what an operator has agreed to with a revision. Nothing else is ever deleted.
type Consent struct {
	// Delete has the objects that were shown as those that will go.
	Delete []config.ObjectName `json:"delete,omitempty"`
	// Successors are the add-ons that were added or changed at the same time. They may stand in for one that was
	// dropped, so its objects go only once these are applied.
	Successors []string `json:"successors,omitempty"`
}
