package membership

import (
	"errors"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson-os/keelson/api/config"
)

// An action is one kind of step that the [Reconciler] takes.
type action int

const (
	// recordEtcdState copies a member's ID and vote from etcd's own list to its [Member].
	recordEtcdState action = iota
	addLearner
	// promoteLearner is refused by etcd until the learner has caught up.
	promoteLearner
	removeFromEtcd
	// moveLeadership leaves the removal of the leader itself to the next leader.
	moveLeadership
	// deleteMember deletes a member that has left etcd, and its Node.
	deleteMember
)

// A step is one action on one member.
type step struct {
	action action
	name   string
	// peer is the member's entry in etcd's own list, or nil. For moveLeadership it is the next leader's.
	peer *etcdserverpb.Member
	// blocked says why the step must not be taken at the moment, or is nil.
	blocked error
}

func (s step) String() string {
	switch s.action {
	case recordEtcdState:
		return "record the state of " + s.name + " in etcd"
	case addLearner:
		return "add " + s.name + " to etcd as a learner"
	case promoteLearner:
		return "give " + s.name + " a vote"
	case removeFromEtcd:
		return "remove " + s.name + " from etcd"
	case moveLeadership:
		return "move etcd's leadership to another controller"
	default:
		return "delete " + s.name
	}
}

// A planner compares the membership with etcd's own list of its members, here called peers.
type planner struct {
	View
	peers []*etcdserverpb.Member
	// peerOf has the peers that are members, by name.
	peerOf map[string]*etcdserverpb.Member
	// queue has the connected controllers that wait to be added to etcd.
	queue []*Member
}

// plan returns the steps that could come next. They are alternatives: after one is taken, the rest are out of date.
func plan(v View, peers []*etcdserverpb.Member, peerURL func(name string) string) []step {
	p := newPlanner(v, peers, peerURL)
	concerned := v.Where(func(m *Member) bool {
		return m.Leaving || m.InEtcd() || m.Has(config.Controller) || p.peerOf[m.Name] != nil
	})
	// Everything else is decided from the members' entries, so those must agree with etcd first.
	for _, m := range concerned {
		if next, ok := p.catchUp(m); ok {
			return []step{next}
		}
	}
	var steps []step
	for _, m := range concerned {
		if next, ok := p.stepFor(m); ok {
			steps = append(steps, next)
		}
	}
	if next, ok := p.nextLearner(); ok {
		steps = append(steps, next)
	}
	return steps
}

func newPlanner(v View, peers []*etcdserverpb.Member, peerURL func(name string) string) planner {
	p := planner{View: v, peers: peers, peerOf: map[string]*etcdserverpb.Member{}}
	for name := range v.Members {
		url := peerURL(name)
		hasURL := func(peer *etcdserverpb.Member) bool { return slices.Contains(peer.PeerURLs, url) }
		if i := slices.IndexFunc(peers, hasURL); i >= 0 {
			p.peerOf[name] = peers[i]
		}
	}
	p.queue = v.Where(func(m *Member) bool { return m.Has(config.Controller) && !m.InEtcd() && v.Reaches(m.Name) })
	return p
}

func (p planner) rotating() bool { return p.Keys.Rotation.Stage != "" }

// catchUp returns the step that makes a member's entry and etcd agree, if they differ.
func (p planner) catchUp(m *Member) (step, bool) {
	peer := p.peerOf[m.Name]
	// A rotation that began just after this learner was added has no new key for it. The node has not been told its
	// ID yet, so nothing is lost by removing it again.
	if p.rotating() && !m.InEtcd() && peer.GetIsLearner() {
		return p.removal(m.Name, peer), true
	}
	actual := m.matchingEtcd(peer)
	differs := actual.EtcdID != m.EtcdID || actual.Voter != m.Voter
	return step{action: recordEtcdState, name: m.Name, peer: peer}, differs
}

// stepFor returns what is to be done about a member whose entry agrees with etcd, if anything is.
func (p planner) stepFor(m *Member) (step, bool) {
	switch peer := p.peerOf[m.Name]; {
	case peer == nil:
		return step{action: deleteMember, name: m.Name}, m.Leaving
	case !m.Has(config.Controller) && m.Name == p.Self:
		return p.handover(), true
	case !m.Has(config.Controller):
		return p.removal(m.Name, peer), true
	case p.Presence[m.Name].Damaged == m.EtcdID: // It then joins again, under a new ID and with fresh data.
		return p.removal(m.Name, peer), true
	case peer.IsLearner && !p.Reaches(m.Name) && len(p.queue) > 0: // It would hold the queue up.
		return p.removal(m.Name, peer), true
	default:
		return step{action: promoteLearner, name: m.Name, peer: peer}, peer.IsLearner
	}
}

// nextLearner returns the step that adds the first of the queue, or that makes way for it. etcd takes one learner.
func (p planner) nextLearner() (step, bool) {
	i := slices.IndexFunc(p.peers, (*etcdserverpb.Member).GetIsLearner)
	if i >= 0 {
		// A leader that was about to be replaced may have added a learner that has been deleted here since.
		isMember := slices.Contains(slices.Collect(maps.Values(p.peerOf)), p.peers[i])
		return p.removal("a former member", p.peers[i]), !isMember
	}
	// During a rotation a new controller could be given secrets that are half replaced.
	if len(p.queue) == 0 || p.rotating() {
		return step{}, false
	}
	return step{action: addLearner, name: p.queue[0].Name}, true
}

// removal checks the quorum once more, since another controller may have failed since the removal was asked for.
func (p planner) removal(name string, peer *etcdserverpb.Member) step {
	s := step{action: removeFromEtcd, name: name, peer: peer}
	if !peer.IsLearner {
		s.blocked = p.checkLeaveEtcd(name)
	}
	return s
}

func (p planner) handover() step {
	candidates := p.Where(func(m *Member) bool { return m.RunsControlPlane() && p.Presence[m.Name].Quorate })
	if len(candidates) == 0 {
		return step{action: moveLeadership, blocked: errors.New("no other controller works")}
	}
	name := candidates[0].Name
	return step{action: moveLeadership, name: name, peer: p.peerOf[name]}
}
