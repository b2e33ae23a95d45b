package membership

import (
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/api/reason"
)

// An Outage is a stop of a controller's etcd that is made on purpose.
type Outage struct {
	Kind OutageKind
	// Purpose completes "holds the restart lock for", as "a reboot" does.
	Purpose string
}

// Defragmentation is the purpose of the only outage that a controller of the first release announces.
const Defragmentation = "a defragmentation"

// An OutageKind says by which rules an outage may begin.
type OutageKind int

const (
	// Reboot must leave etcd its quorum.
	Reboot OutageKind = iota
	// PowerOff is like Reboot, but nobody waits for the controller to return.
	PowerOff
	// Brief is over in seconds. It is allowed even with two controllers, which could otherwise never be changed.
	Brief
	// Urgent is a pause that keeps etcd from filling up. It does not wait for a controller that is down.
	Urgent
	// removal takes another controller out of etcd, which has a check of the quorum of its own.
	removal
)

func (k OutageKind) returns() bool { return k == Reboot || k == Brief || k == Urgent }

// NeedsLock reports whether a member is one of several voters, and works. Any other has nothing to take from the
// quorum, so the lock never stands in the way of its repair.
func (v View) NeedsLock(name string) bool {
	m := v.Members[name]
	return m != nil && m.Voter && v.Presence[name].Quorate && len(v.Voters()) > 1
}

// CheckOutage says why a member could not take the restart lock now, or returns nil. It takes nothing.
func (v View) CheckOutage(name string, o Outage) error {
	if !v.NeedsLock(name) {
		return nil
	}
	if rivals := v.rivals(name, o.Kind); len(rivals) > 0 {
		return v.heldBy(rivals[0])
	}
	// The leader's own outage was checked with the member that is now to be removed.
	if o.Kind == removal && v.Presence[name].Claim.ID != "" {
		return v.heldBy(name)
	}
	return v.checkSpare(name, o.Kind)
}

// rivals returns the other voters whose claims count, sorted by name.
func (v View) rivals(name string, kind OutageKind) []string {
	var names []string
	for _, m := range v.Voters() {
		claim := v.claims[m.Name]
		counts := claim.Purpose != "" && time.Since(claim.since) < lockLimit
		// A member that defragments sends no reports, so after some seconds it looks as if it were down.
		p, connected := v.Presence[m.Name]
		isDown := !p.Quorate && (!connected || claim.Purpose != Defragmentation)
		if m.Name != name && counts && (kind != Urgent || !isDown) {
			names = append(names, m.Name)
		}
	}
	return names
}

func (v View) heldBy(name string) error {
	state := ""
	if !v.Presence[name].Quorate {
		state = ", and is not back yet"
	}
	return RefuseAs(Unsafe, reason.RestartLocked,
		"%s holds the restart lock for %.100s%s", name, v.claims[name].Purpose, state)
}

// checkSpare returns nil if etcd can do without a member, both now and once those on their way out have left it.
func (v View) checkSpare(name string, kind OutageKind) error {
	if kind == Urgent || kind == removal {
		return nil
	}
	for _, voters := range [][]*Member{v.Voters(), v.Where((*Member).RunsControlPlane)} {
		if kind == Brief && len(voters) == 2 {
			continue
		}
		if err := v.checkStopAmong(voters, name); err != nil {
			return err
		}
	}
	return nil
}

// judgeClaim decides on this node's claim, if it can be decided yet. overdue says that it must be.
func (v View) judgeClaim(o Outage, id string, overdue bool) (settled bool, err error) {
	if !v.NeedsLock(v.Self) {
		return true, nil
	}
	if rivals := v.rivals(v.Self, o.Kind); len(rivals) > 0 {
		// Of those that claim at once, the first by name waits for the others to give way.
		return overdue || rivals[0] < v.Self, v.heldBy(rivals[0])
	}
	if err := v.checkSpare(v.Self, o.Kind); err != nil {
		return true, err
	}
	silent := v.notAnswered(id)
	if len(silent) == 0 || o.Kind == Urgent && overdue {
		return true, nil
	}
	if !overdue {
		return false, nil
	}
	// One that has not answered may be stopping too, so it counts as down.
	v.Presence = writableCopy(v.Presence)
	for _, name := range silent {
		delete(v.Presence, name)
	}
	if v.checkQuorum(v.Voters(), v.Self) == nil && v.checkSpare(v.Self, o.Kind) == nil {
		return true, nil
	}
	return true, RefuseAs(Unsafe, reason.QuorumAtRisk,
		"etcd could lose its quorum: %s did not answer the claim to the restart lock", strings.Join(silent, ", "))
}

// notAnswered returns the working voters that are yet to show that they have heard a claim.
func (v View) notAnswered(id string) []string {
	var names []string
	for _, m := range v.Voters() {
		p := v.Presence[m.Name]
		if m.Name != v.Self && p.Quorate && p.Answers && !slices.Contains(strings.Fields(p.Heard), id) {
			names = append(names, m.Name)
		}
	}
	return names
}
