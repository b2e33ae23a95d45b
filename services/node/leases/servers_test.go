package leases_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
)

// leased is the only address that the first server has. Its successors have many, and would not pick that one.
const leased = "192.0.2.177"

func firstServer(hasty bool) server {
	return server{address: "192.0.2.1", first: leased, last: leased, hasty: hasty}
}

func successor() server {
	return server{address: "192.0.2.2", first: "192.0.2.10", last: "192.0.2.250"}
}

func elsewhere() server {
	return server{address: "198.51.100.1", first: "198.51.100.7", last: "198.51.100.7"}
}

func TestWithDebiansServers(t *testing.T) {
	atSites(t, map[string]func(*testing.T, *site){
		"name":                   theServerLearnsTheName,
		"death":                  aLeaseOutlastsItsServer,
		"replaced":               replacedBy(successor(), false, leased),
		"replaced-authoritative": replacedBy(successor(), true, leased),
		"renumbered":             replacedBy(server{address: "192.0.2.2", first: other, last: other}, false, other),
		"last-address":           bootsAt(successor(), leased),
		"moved":                  bootsAt(elsewhere(), elsewhere().first),
		"cold-start":             aColdStartNeedsNoServer,
		"taken":                  aTakenAddressIsNotReused,
	})
}

const other = "192.0.2.88"

// start returns a node that has a lease from a server.
func start(t *testing.T, s *site, from server) (n *node, kill func()) {
	t.Helper()
	kill = s.serve(t, from)
	n = s.boot(t)
	awaitLease(t, leased, from)
	return n, kill
}

// cutPower leaves a site that has had a lease, with all its machines off.
func cutPower(t *testing.T, s *site) {
	t.Helper()
	n, kill := start(t, s, firstServer(false))
	awaitFile(t, s.kept(), leased)
	n.cut()
	kill()
}

func theServerLearnsTheName(t *testing.T, s *site) {
	start(t, s, firstServer(false))
	awaitFile(t, s.leaseFile(firstServer(false)), nodeName)
}

// awaitRenewal waits until the server has stored a change of the lease.
func awaitRenewal(t *testing.T, path string) {
	t.Helper()
	before := awaitFile(t, path, leased)
	graphtest.Eventually(t, patience, func() error {
		if now, _ := os.ReadFile(path); string(now) == before {
			return fmt.Errorf("the server still has %s", before)
		}
		return nil
	})
}

func aLeaseOutlastsItsServer(t *testing.T, s *site) {
	settings := firstServer(true)
	n, kill := start(t, s, settings)
	defer neverWithoutAddress(t)()
	awaitRenewal(t, s.leaseFile(settings))
	kill()
	n.awaitLog(t, "cannot renew the lease")
	s.serve(t, settings)
	awaitRenewal(t, s.leaseFile(settings))
	awaitLease(t, leased, settings)
}

// replacedBy has another server take over long before the lease ends.
func replacedBy(next server, authoritative bool, want string) func(*testing.T, *site) {
	next.authoritative = authoritative
	return func(t *testing.T, s *site) {
		_, kill := start(t, s, firstServer(true))
		if want == leased {
			defer neverWithoutAddress(t)()
		}
		kill()
		s.serve(t, next)
		awaitLease(t, want, next)
	}
}

// bootsAt starts the node again, beside a server that has never heard of it.
func bootsAt(next server, want string) func(*testing.T, *site) {
	return func(t *testing.T, s *site) {
		cutPower(t, s)
		s.serve(t, next)
		s.boot(t)
		awaitLease(t, want, next)
	}
}

func aColdStartNeedsNoServer(t *testing.T, s *site) {
	cutPower(t, s)
	s.boot(t)
	awaitLease(t, leased, firstServer(false))
	defer neverWithoutAddress(t)()
	s.serve(t, successor())
	awaitLease(t, leased, successor())
}

func aTakenAddressIsNotReused(t *testing.T, s *site) {
	cutPower(t, s)
	s.occupy(t, leased+"/24")
	s.boot(t).awaitLog(t, "has its address")
	if address, _ := held(); address != "" {
		t.Errorf("the node has %s", address)
	}
}
