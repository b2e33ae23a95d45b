package membership

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A List is what a node remembers of its cluster. Its maps and their entries are never changed.
type List struct {
	// Revision is etcd's, at the last change. It is 0 until the founder has committed itself.
	Revision int64              `json:"revision"`
	Members  map[string]*Member `json:"members"`
	Records  map[string]*Record `json:"records"`
	Keys     Keys               `json:"keys,omitzero"`
	// Removed says that the cluster has ended this node's membership.
	Removed bool `json:"removed,omitempty"`
	// Restored marks that of a restore, until etcd holds it.
	Restored bool `json:"restored,omitempty"`
}

// Presence is a controller's word on how it is.
type Presence struct {
	// Quorate says that its etcd votes as part of a quorum, and Serving that its apiserver works too.
	Quorate bool `json:"quorate"`
	Serving bool `json:"serving"`
	// Leader is the member that leads etcd, or "" during an election.
	Leader string `json:"leader"`
	// Config grows whenever the configuration, or its rollout, changes.
	Config int64 `json:"config,omitempty"`
	// PlansRemovals says that it deletes an add-on's object only with consent. It is told together with Config.
	PlansRemovals bool `json:"plansRemovals,omitempty"`
	// Damaged is its seat, if its data for that is of no use.
	Damaged string `json:"damaged,omitempty"`
	// Defragmenting says that it is doing so, or about to.
	Defragmenting bool `json:"defragmenting,omitempty"`
}

// A View is all that a node knows of its cluster at one moment.
type View struct {
	List
	Self string
	// Presence has the controllers that this node is in touch with, itself among them.
	Presence map[string]Presence
	// Connected has the members that are in touch with this controller.
	Connected map[string]bool
	// Leader leads etcd. Lead is the controller that does what only one may: the leader, unless that does not serve.
	Leader, Active string
	// Clone is why a controller takes this machine for another's copy, while none accepts it.
	Clone string
	// ListWasMissing says that the node began this boot without the roster that it once had.
	ListWasMissing bool
}

// HasNoList reports whether the roster only stands in for a missing one. It is then neither saved nor acted on.
func (v View) HasNoList() bool { return v.ListWasMissing && v.Revision == 0 && !v.Removed }

// Refusal says why the cluster does not accept this node, or is "".
func (v View) Refusal() string {
	if v.Removed {
		return `the cluster no longer accepts this node, which was removed; to join again it needs "keelson reset", or a wiped disk`
	}
	return v.Clone
}

// Accepts returns the member with this name and key, or nil.
func (r List) Accepts(name string, key []byte) *Member {
	if m := r.Members[name]; m.Accepted() && bytes.Equal(m.Key, key) {
		return m
	}
	return nil
}

// Where returns the members that pass a test, by name.
func (r List) Where(test func(*Member) bool) (members []*Member) {
	for _, m := range r.Members {
		if test(m) {
			members = append(members, m)
		}
	}
	slices.SortFunc(members, func(a, b *Member) int { return strings.Compare(a.Name, b.Name) })
	return members
}

// Named returns a member, or an error that lists some.
func (r List) Named(name string) (*Member, error) {
	if m := r.Members[name]; m != nil {
		return m, nil
	}
	names := slices.Sorted(maps.Keys(r.Members))
	return nil, Refuse(NotFound, "there is no node %q; there are: %.500s", name, strings.Join(names, ", "))
}

// Serving returns the controllers whose apiservers work, by name.
func (v View) Serving() (names []string) {
	for name, p := range v.Presence {
		if p.Serving && v.Records[name] != nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// InTouch reports whether this node has a connection to or from a member.
func (v View) InTouch(name string) bool {
	_, heard := v.Presence[name]
	return name == v.Self || heard || v.Connected[name]
}

// elect works out Leader and Lead. Raft allows one leader, so controllers agree without a write.
func (v *View) elect() {
	v.Leader = v.Presence[v.Self].Leader
	serving := v.Serving()
	if !v.Presence[v.Self].Quorate && len(serving) > 0 {
		v.Leader = v.Presence[serving[0]].Leader
	}
	switch {
	case len(serving) == 0:
		v.Active = ""
	case slices.Contains(serving, v.Leader):
		v.Active = v.Leader
	case v.Leader != "" || !slices.Contains(serving, v.Active): // otherwise it stays through the election
		v.Active = serving[0]
	}
}

// quorum counts, of the voters that pass a test, those that work. The error is nil if they are a majority.
func (v View) quorum(counts func(*Member) bool, without string) error {
	voters, working := v.Where(counts), 0
	var away []string
	for _, m := range voters {
		if !v.Presence[m.Name].Quorate {
			away = append(away, m.Name)
		} else if m.Name != without {
			working++
		}
	}
	if working > len(voters)/2 {
		return nil
	}
	reason := fmt.Sprintf("%d of %d members would be left, and a quorum is %d", working, len(voters), len(voters)/2+1)
	if len(away) > 0 {
		reason += "; down: " + strings.Join(away, ", ")
	}
	return Refuse(Unsafe, "etcd would lose its quorum: %s", reason)
}

// CheckStop reports whether etcd keeps its quorum while a member is off. A lone
// controller has none to keep, and neither has a cluster that has lost it.
func (v View) CheckStop(name string) error {
	votes := func(m *Member) bool { return m.Voter }
	if len(v.Where(votes)) >= 2 && v.quorum(votes, "") == nil {
		return v.quorum(votes, name)
	}
	return nil
}

// checkUnseat reports whether etcd has a quorum once a member, and all that are on their way out, have left it.
func (v View) checkUnseat(name string) error {
	stays := func(m *Member) bool { return m.Controls() && m.Name != name }
	switch {
	case !v.Members[name].Voter:
		return nil
	case len(v.Where(stays)) == 0:
		return Refuse(Unsafe, "%s is the last controller; make another one first", name)
	default:
		return v.quorum(stays, "")
	}
}
