package membership_test

import (
	"slices"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// withWorker returns a cluster that has admitted "w", and the request to readmit that with the key "new".
func withWorker(t *testing.T) (*cluster, membership.Readmission) {
	c := bootstrap(t, config.Cluster{})
	must(c.store().Admit(t.Context(), c.token(time.Hour, 1).ID, applicant("w", c.public("w"))))
	return c, membership.Readmission{
		Name:      "w",
		MachineID: "machine",
		OldKey:    c.public("w"),
		NewKey:    c.public("new"),
		By:        membership.OwnerID,
	}
}

func (c *cluster) expectRevoked(names ...string) {
	c.Helper()
	var want []string
	for _, name := range names {
		want = append(want, revocation.Digest(c.public(name)))
	}
	if got := c.view().Keys.Revocations.Nodes; !slices.Equal(got, want) {
		c.Errorf("the revoked keys are %v, and should be those of %v: %v", got, names, want)
	}
}

func TestARemovedNodeIsReadmittedOnlyAfterAComparison(t *testing.T) {
	c, r := withWorker(t)
	backup := c.view().List
	if err := c.store().Remove(t.Context(), "w", false); err != nil {
		t.Fatal(err)
	}
	_, err := c.store().Readmit(t.Context(), r)
	refused(t, err, "still being removed")
	c.settle(func() {})
	c.dead["w"] = true // It connects only once it has its new key.
	if _, err := c.store().Readmit(t.Context(), r); reason.Of(err) != reason.KeyNotCompared {
		t.Fatalf("the old key alone gives: %v", err)
	}

	r.Compared = true
	must(c.store().Readmit(t.Context(), r))
	r.Compared = false
	if m := must(c.store().Readmit(t.Context(), r)); !slices.Equal(m.Roles, worker) { // The answer was lost.
		t.Errorf("the roles are %v", m.Roles)
	}
	c.expectRevoked("w")

	r.NewKey = c.public("after a power cut")
	if _, err := c.store().Readmit(t.Context(), r); reason.Of(err) != reason.KeyNotCompared {
		t.Fatalf("the old key alone takes the new one's place: %v", err)
	}
	r.Compared = true
	must(c.store().Readmit(t.Context(), r))
	c.expectRevoked("w", "new")
	now := c.view()
	if now.Accepts("w", r.NewKey) == nil {
		t.Error("the last key is not the member's")
	}
	if backup.WithRevocations(nil, now.Keys.Revocations).Accepts("w", r.OldKey) != nil {
		t.Error("a restore lets the old key back in")
	}
}

func TestAListedNodeKeepsItsPlaceUnderItsNewKey(t *testing.T) {
	c, r := withWorker(t)
	before := c.view().Members["w"]
	r.UsualRoles, r.UsualGroup = []string{config.Controller}, "other"
	m := must(c.store().Readmit(t.Context(), r))
	if m.Index != before.Index || m.Group != "" || !slices.Equal(m.Roles, worker) {
		t.Errorf("the member was %+v, and is %+v", before, m)
	}
	c.expectRevoked("w")
}

func TestWhoIsNotReadmitted(t *testing.T) {
	c, good := withWorker(t)
	good.Compared = true
	type request = membership.Readmission
	for want, change := range map[string]func(*request){
		"has been in use before":   func(r *request) { r.NewKey = r.OldKey },
		"holds the key of a":       func(r *request) { r.OldKey = c.public("a") },
		"taken by another machine": func(r *request) { r.MachineID = "another" },
		"is a member of etcd":      func(r *request) { r.Name, r.MachineID, r.OldKey = "a", "", c.public("a") },
		"old key is not usable":    func(r *request) { r.OldKey = nil },
		"name or key is not":       func(r *request) { r.NewKey = []byte("no key") },
		"king":                     func(r *request) { r.Roles = []string{"king"} },
		"has just been revoked":    func(r *request) { r.By = "user-gone" },
	} {
		r := good
		change(&r)
		_, err := c.store().Readmit(t.Context(), r)
		refused(t, err, want)
	}
	c.expectRevoked()

	must(c.store().Readmit(t.Context(), good))
	back := good
	back.OldKey, back.NewKey = good.NewKey, good.OldKey
	_, err := c.store().Readmit(t.Context(), back)
	refused(t, err, "has been in use before")

	store, cache := c.restarted()
	detach := must(cache.Attach("w", "boot", at(2).Address))
	defer detach()
	good.NewKey = c.public("of a copy")
	_, err = store.Readmit(t.Context(), good)
	refused(t, err, "connected under another key")
}

func TestAMachineIsNotReadmittedInARoleThatNeedsASharedLAN(t *testing.T) {
	c, r := withWorker(t)
	r.Platform, r.Settings = config.AWS, config.Kubernetes{VirtualIP: "192.0.2.9"}
	r.Roles = []string{config.Controller}
	if _, err := c.store().Readmit(t.Context(), r); reason.Of(err) != reason.NoSharedLAN {
		t.Errorf("it is readmitted with %v", err)
	}
	c.expectRevoked()
	r.Roles = nil
	if m := must(c.store().Readmit(t.Context(), r)); m.Platform != config.AWS {
		t.Errorf("as a worker, its platform is %q", m.Platform)
	}
}
