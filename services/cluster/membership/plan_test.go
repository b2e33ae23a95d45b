package membership

import (
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/node/identity"
)

// A model is a cluster as the reconciler sees it, with a stand-in for etcd's own list of members.
type model struct {
	*rapid.T
	list   List
	peers  []*etcdserverpb.Member
	lastID uint64
	leader string
	down   map[string]bool
	// damaged has the ID in etcd under which a member's data went bad.
	damaged map[string]string
}

func modelURL(name string) string { return name }

func newModel(t *rapid.T) *model {
	first := &Member{Name: "a", Roles: []string{config.Controller}, EtcdID: identity.BootstrapEtcdID, Voter: true}
	return &model{
		T:       t,
		list:    List{Members: map[string]*Member{"a": first}},
		peers:   []*etcdserverpb.Member{{ID: 1, PeerURLs: []string{"a"}}},
		lastID:  1,
		leader:  "a",
		down:    map[string]bool{},
		damaged: map[string]string{},
	}
}

func (m *model) works(name string) bool {
	member := m.list.Members[name]
	return !m.down[name] && (!member.InEtcd() || m.damaged[name] != member.EtcdID)
}

// view is the leader's.
func (m *model) view() View {
	v := View{List: m.list, Self: m.leader, Presence: map[string]Presence{}, Connected: map[string]bool{}}
	for name, member := range m.list.Members {
		if m.down[name] {
			continue
		}
		v.Connected[name] = true
		if member.InEtcd() {
			v.Presence[name] = Presence{Quorate: member.Voter && m.works(name), Damaged: m.damaged[name]}
		}
	}
	return v
}

func (m *model) commit(e edit) { m.list = m.list.with(e.update(0, 0)) }

func (m *model) hasQuorum(peers []*etcdserverpb.Member) bool {
	voters, working := 0, 0
	for _, p := range peers {
		if p.IsLearner {
			continue
		}
		voters++
		if m.works(p.PeerURLs[0]) {
			working++
		}
	}
	return working > voters/2
}

// reconcile takes the first step that etcd would accept, and reports whether there was one.
func (m *model) reconcile() bool {
	for _, s := range plan(m.view(), m.peers, modelURL) {
		if s.blocked == nil && m.take(s) {
			m.Log(s)
			return true
		}
	}
	return false
}

// take fails the test for a step that is unsafe. It returns false for one that etcd refuses.
func (m *model) take(s step) bool {
	member := m.list.Members[s.name]
	switch s.action {
	case recordEtcdState:
		m.commit(edit{members: []*Member{member.matchingEtcd(s.peer)}})
	case addLearner:
		hasLearner := slices.ContainsFunc(m.peers, (*etcdserverpb.Member).GetIsLearner)
		if hasLearner || m.list.Keys.Rotation.Stage != "" || !member.Has(config.Controller) {
			m.Fatalf("%s: beside another learner, in a rotation, or without the role", s)
		}
		m.lastID++
		m.peers = append(m.peers, &etcdserverpb.Member{ID: m.lastID, PeerURLs: []string{s.name}, IsLearner: true})
	case promoteLearner:
		if !m.works(s.name) {
			return false
		}
		s.peer.IsLearner = false
	case removeFromEtcd:
		return m.removePeer(s)
	case moveLeadership:
		if !m.works(s.name) || s.peer.IsLearner {
			m.Fatalf("%s cannot lead", s.name)
		}
		m.leader = s.name
	case deleteMember:
		if member.Accepted() {
			m.Fatalf("%s, which is %+v", s, member)
		}
		m.commit(edit{gone: []string{s.name}})
	}
	return true
}

func (m *model) removePeer(s step) bool {
	if s.name == m.leader {
		m.Fatalf("the leader removes itself")
	}
	if !s.peer.IsLearner {
		if m.list.Members[s.name].Has(config.Controller) && m.works(s.name) {
			m.Fatalf("%s, which is a healthy controller", s)
		}
		staying := slices.DeleteFunc(slices.Clone(m.peers), func(p *etcdserverpb.Member) bool {
			return p == s.peer || !m.list.Members[p.PeerURLs[0]].Has(config.Controller)
		})
		if !m.hasQuorum(staying) {
			m.Fatalf("%s, although those who stay have no quorum", s)
		}
	}
	rest := slices.DeleteFunc(slices.Clone(m.peers), func(p *etcdserverpb.Member) bool { return p == s.peer })
	if !m.hasQuorum(rest) {
		return false
	}
	m.peers = rest
	return true
}

// disturb does what an operator or a fault might do to one node. It never costs etcd its quorum or its leader.
func (m *model) disturb(event, name string) {
	member := m.list.Members[name]
	switch {
	case event == "rotation" && m.list.Keys.Rotation.Stage == "":
		m.list.Keys.Rotation.Stage = TrustBoth
	case event == "rotation":
		m.list.Keys.Rotation.Stage = ""
	case member == nil:
		m.commit(edit{members: []*Member{{Name: name, Roles: []string{config.Controller}}}})
	case event == config.Controller, event == config.Worker:
		if e, err := m.view().setRoles(name, []string{event}); err == nil {
			m.commit(e)
		}
	case event == "remove":
		if e, err := m.view().remove(name); err == nil {
			m.commit(e)
		}
	case event == "power" && name != m.leader:
		m.down[name] = !m.down[name]
		m.down[name] = m.down[name] && m.hasQuorum(m.peers)
	case event == "damage" && name != m.leader && m.allVotersStay():
		before := m.damaged[name]
		m.damaged[name] = member.EtcdID
		if !m.hasQuorum(m.peers) {
			m.damaged[name] = before
		}
	}
}

// allVotersStay reports whether no voter is on its way out, so that damage leaves a quorum among those who stay.
func (m *model) allVotersStay() bool {
	return len(m.list.Where(func(member *Member) bool { return member.InEtcd() && !member.RunsControlPlane() })) == 0
}

func TestTheReconcilerIsSafeAtEveryStepAndConverges(t *testing.T) {
	events := []string{config.Controller, config.Worker, "remove", "power", "damage", "rotation"}
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		for range rapid.IntRange(10, 60).Draw(t, "events") {
			name := rapid.SampledFrom([]string{"a", "b", "c", "d", "e"}).Draw(t, "node")
			m.disturb(rapid.SampledFrom(events).Draw(t, "event"), name)
			for range rapid.IntRange(0, 5).Draw(t, "steps") {
				m.reconcile()
			}
		}
		clear(m.down)
		m.list.Keys.Rotation.Stage = ""
		for steps := 0; m.reconcile(); steps++ {
			if steps > 100 {
				t.Fatal("the reconciler does not come to rest")
			}
		}
		for _, member := range m.list.Members {
			wanted := member.Has(config.Controller)
			if member.Leaving || member.Voter != wanted || member.InEtcd() != wanted || !m.works(member.Name) {
				t.Fatalf("at rest, a member is %+v", member)
			}
		}
		if len(m.peers) != len(m.list.Voters()) {
			t.Fatalf("at rest, etcd has the members %v", m.peers)
		}
	})
}
