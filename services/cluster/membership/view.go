package membership

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/release"
)

// A List is what a node saves of its cluster. Copies share its maps and their entries, so nobody may change those.
type List struct {
	// Revision is etcd's revision at the last change. It is 0 until the first node has written itself to etcd.
	Revision int64              `json:"revision"`
	Members  map[string]*Member `json:"members"`
	Records  map[string]*Record `json:"records"`
	Keys     Keys               `json:"keys,omitzero"`
	// Removed says that the cluster has ended this node's membership.
	Removed bool `json:"removed,omitempty"`
	// Restored says that the list comes from a backup, and is not in etcd yet.
	Restored bool `json:"restored,omitempty"`
}

// Presence is what a controller says of its own state to the nodes that are connected to it.
type Presence struct {
	// Quorate says that its etcd votes as part of a quorum, and Serving that its apiserver works too.
	Quorate bool `json:"quorate"`
	Serving bool `json:"serving"`
	// Leader is the member that leads etcd, or "" during an election.
	Leader string `json:"leader"`
	// Config grows whenever the configuration, or its rollout, changes.
	Config int64 `json:"config,omitempty"`
	// PlansRemovals says that it deletes an add-on's object only with consent. It is set together with Config.
	PlansRemovals bool `json:"plansRemovals,omitempty"`
	// Damaged is its [Member.EtcdID] if the data of that member of etcd is damaged, and "" otherwise.
	Damaged string `json:"damaged,omitempty"`
	// Claim is set while it holds the restart lock, or is taking it.
	Claim Claim `json:"claim,omitzero"`
	// Heard has the IDs of the other controllers' claims, with spaces between them. Answers says that it fills that in.
	Heard   string `json:"heard,omitempty"`
	Answers bool   `json:"answers,omitempty"`
	// Defragmenting is the only claim that the first release makes or heeds. It is set along with any other.
	Defragmenting bool `json:"defragmenting,omitempty"`
}

// A View is all that a node knows of its cluster at one moment: the saved list, and the state of its connections.
type View struct {
	List
	// Self is this node's name.
	Self string
	// Presence has the controllers to which this node is connected, and itself if it is one.
	Presence map[string]Presence
	// Connected has the members that are connected to this controller.
	Connected map[string]bool
	// Leader is the member that leads etcd.
	Leader string
	// Active is the controller that does what only one may, such as holding the virtual IP. It is etcd's leader, unless
	// that one's apiserver does not work.
	Active string
	// Clone says why a controller takes this machine for a copy of another. It is "" while any controller accepts it.
	Clone string
	// ListWasMissing says that the node began this boot without the list that it once had.
	ListWasMissing bool

	// claims has the controllers' claims to the restart lock, also of those that are away.
	claims map[string]heardClaim
	// releases has what members run, as far as this controller knows.
	releases map[string]release.Release
	// sites has where members run, as far as this node knows.
	sites map[string]Site
}

// HasNoList reports whether the list only stands in for a missing one. It is then neither saved nor acted on.
func (v View) HasNoList() bool { return v.ListWasMissing && v.Revision == 0 && !v.Removed }

// The CLI of the first release looks for "no longer accepts this node", so those words must stay.
var errRemoved = reason.NodeRemoved.New("the cluster no longer accepts this node, " +
	`which was removed, or joined after a backup that was restored; "keelson nodes readmit" takes it back`)

// Refused says why the cluster does not accept this node, or returns nil.
func (v View) Refused() error {
	switch {
	case v.Removed:
		return errRemoved
	case v.Clone != "":
		return reason.NodeCloned.New(v.Clone)
	default:
		return nil
	}
}

// Refusal returns the text of [View.Refused], or "".
func (v View) Refusal() string {
	if err := v.Refused(); err != nil {
		return err.Error()
	}
	return ""
}

// Accepts returns the accepted member with this name and key, or nil.
func (l List) Accepts(name string, key []byte) *Member {
	if m := l.Members[name]; m.Accepted() && bytes.Equal(m.Key, key) {
		return m
	}
	return nil
}

// Where returns the members that pass a test, sorted by name.
func (l List) Where(test func(*Member) bool) []*Member {
	var members []*Member
	for _, m := range l.Members {
		if test(m) {
			members = append(members, m)
		}
	}
	slices.SortFunc(members, func(a, b *Member) int { return strings.Compare(a.Name, b.Name) })
	return members
}

// Voters returns the members that vote in etcd, sorted by name.
func (l List) Voters() []*Member { return l.Where(func(m *Member) bool { return m.Voter }) }

// Named returns a member, or a refusal that lists the names that there are.
func (l List) Named(name string) (*Member, error) {
	if m := l.Members[name]; m != nil {
		return m, nil
	}
	names := slices.Sorted(maps.Keys(l.Members))
	return nil, Refuse(NotFound, "there is no node %q; there are: %.500s", name, strings.Join(names, ", "))
}

// Serving returns the sorted names of the controllers whose apiservers work.
func (v View) Serving() []string {
	var names []string
	for name, p := range v.Presence {
		if p.Serving && v.Records[name] != nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Reaches reports whether this node has a connection to or from a member, or is that member.
func (v View) Reaches(name string) bool {
	_, followed := v.Presence[name]
	return name == v.Self || followed || v.Connected[name]
}

// chooseActive sets Leader and Active. Raft allows only one leader, so the controllers agree without writing anything.
func (v *View) chooseActive() {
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
	case v.Leader == "" && slices.Contains(serving, v.Active): // It stays active through an election.
	default:
		v.Active = serving[0]
	}
}
