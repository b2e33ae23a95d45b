package etcd

import (
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver"

	"github.com/keelson-os/keelson/api/reason"
)

// heartbeat is the longest time between two reports of a member's health. It is multiplied by the slowdown.
const heartbeat = 5 * time.Second

// Health is what a member reports whenever it changes, and every heartbeat.
type Health struct {
	// Trouble is "" while it votes as part of a quorum.
	Trouble string
	// Reason is the code of the trouble. With [reason.EtcdDamaged], the trouble is a [Damage].
	Reason reason.Code
	// Leader is a member's name, or "" during an election.
	Leader string
	// Revision is the last that it has applied, or 0 if that is not known. A change of it alone waits for the
	// heartbeat.
	Revision int64
}

func damagedHealth(damage Damage) Health {
	return Health{Trouble: string(damage), Reason: reason.EtcdDamaged}
}

// A monitor works out the health of a running member.
type monitor struct {
	server *etcdserver.EtcdServer
	// An election is no loss of quorum until it has lasted for patience.
	patience       time.Duration
	leaderLastSeen time.Time
	// aloneInTerm is the term in which it leads a cluster of one, or 0.
	aloneInTerm uint64
}

func (m *monitor) health(ready bool) Health {
	var h Health
	cluster := m.server.Cluster()
	if leader := cluster.Member(m.server.Leader()); leader != nil {
		h.Leader = leader.Name
		m.leaderLastSeen = time.Now()
	}
	self := cluster.Member(m.server.MemberID())
	members := len(cluster.Members())
	switch {
	case m.corrupt():
		h.Reason, h.Trouble = reason.EtcdDamaged, "its data differs from the other members'"
	case ready && m.overruled():
		h.Reason, h.Trouble = reason.EtcdDamaged, string(Strayed)
	case time.Since(m.leaderLastSeen) > m.patience && members > 1:
		h.Reason, h.Trouble = reason.EtcdNoQuorum, fmt.Sprintf("no quorum among %d members", members)
	case !ready || self == nil:
		h.Reason, h.Trouble = reason.EtcdStarting, "starting"
	case self.IsLearner:
		h.Reason, h.Trouble = reason.EtcdCatchingUp, "catching up, as a learner"
	}
	return h
}

// overruled reports whether the member was alone at the last call, and has since been given a new term. That can only
// come from members that joined after its disk was copied. Raft would take what it has written alone for their entries
// of the same term and index.
func (m *monitor) overruled() bool {
	term := m.server.Term()
	if m.aloneInTerm != 0 && term != m.aloneInTerm {
		return true
	}
	m.aloneInTerm = 0
	leadsAlone := len(m.server.Cluster().Members()) == 1 && m.server.Leader() == m.server.MemberID()
	if leadsAlone && m.server.Term() == term { // the term may have changed while the rest was read
		m.aloneInTerm = term
	}
	return false
}

// corrupt reports whether the leader, comparing hashes after a compaction, has found this member to differ from a
// majority.
func (m *monitor) corrupt() bool {
	return slices.ContainsFunc(m.server.Alarms(), func(a *etcdserverpb.AlarmMember) bool {
		return a.GetAlarm() == etcdserverpb.AlarmType_CORRUPT && a.GetMemberID() == uint64(m.server.MemberID())
	})
}
