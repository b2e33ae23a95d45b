package membership

import (
	"fmt"
	"strings"

	"github.com/keelson-os/keelson/api/reason"
)

// checkQuorum returns nil if most of some voters work. The member named by without, if any, counts as switched off.
func (v View) checkQuorum(voters []*Member, without string) error {
	working := 0
	var down []string
	for _, m := range voters {
		if !v.Presence[m.Name].Quorate {
			down = append(down, m.Name)
		} else if m.Name != without {
			working++
		}
	}
	quorum := len(voters)/2 + 1
	if working >= quorum {
		return nil
	}
	detail := fmt.Sprintf("%d of %d members would be left, and a quorum is %d", working, len(voters), quorum)
	if len(down) > 0 {
		detail += "; down: " + strings.Join(down, ", ")
	}
	return RefuseAs(Unsafe, reason.QuorumAtRisk, "etcd would lose its quorum: %s", detail)
}

// CheckStop returns nil if etcd keeps its quorum while a member is switched off. It also does so for a cluster's only
// controller, and for a cluster that has lost its quorum already, since neither has one to keep.
func (v View) CheckStop(name string) error { return v.checkStopAmong(v.Voters(), name) }

func (v View) checkStopAmong(voters []*Member, name string) error {
	hasQuorum := v.checkQuorum(voters, "") == nil
	if len(voters) < 2 || !hasQuorum {
		return nil
	}
	return v.checkQuorum(voters, name)
}

// checkLeaveEtcd returns nil if etcd has a quorum once a member has left it, along with all that are on their way out.
func (v View) checkLeaveEtcd(name string) error {
	if !v.Members[name].Voter {
		return nil
	}
	staying := v.Where(func(m *Member) bool { return m.RunsControlPlane() && m.Name != name })
	if len(staying) == 0 {
		return RefuseAs(Unsafe, reason.LastController, "%s is the last controller; make another one first", name)
	}
	return v.checkQuorum(staying, "")
}
