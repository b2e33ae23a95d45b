package membership_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

func withMinor(minor, stored int) release.Release {
	return release.Release{
		Version:           fmt.Sprint("r", minor),
		KubernetesVersion: fmt.Sprintf("v1.%d.1", minor),
		Stored:            stored,
	}
}

func TestAMachineJoinsOnlyWithinTheVersionSkewAndARefusalUsesNoToken(t *testing.T) {
	c := bootstrap(t, config.Cluster{})
	for i, test := range []struct {
		role string
		runs release.Release
		want string
	}{
		{config.Worker, withMinor(41, 2), `may not be newer than a controller's; run "keelson upgrade" on the cluster`},
		{config.Worker, withMinor(36, 2), "at most 3 minor versions behind a controller's; install Keelson r40 on"},
		{config.Controller, withMinor(42, 2), "may differ by only one minor version"},
		{config.Controller, withMinor(39, 2), `let it be a worker until "keelson upgrade" has updated it`},
		{config.Controller, withMinor(40, 1), "cannot be trusted to open what a later release has stored"},
		{config.Controller, release.Release{}, "runs Kubernetes v1.37.2, and a runs Keelson r40 with Kubernetes v1.40"},
		{config.Worker, release.Release{KubernetesVersion: "latest"}, "is not usable"},
		{config.Worker, release.Release{}, ""},
		{config.Worker, withMinor(40, 1), ""},
		{config.Controller, withMinor(40, 2), ""},
		{config.Controller, withMinor(41, 3), ""},
	} {
		store, cache := c.restarted()
		cache.NoteRelease("a", withMinor(40, 2))
		token, _, err := store.CreateToken(t.Context(), membership.TokenRequest{
			Creator: membership.OwnerID, Roles: []string{test.role}, TTL: time.Hour, Uses: 1,
		})
		if err != nil {
			t.Fatal(err)
		}
		name := fmt.Sprint("n", i)
		a := applicant(name, c.public(name))
		a.Release = test.runs
		if test.want != "" {
			_, err = store.Admit(t.Context(), token.ID, a)
			refused(t, err, test.want)
			a.Release = withMinor(40, 2)
		}
		if _, err := store.Admit(t.Context(), token.ID, a); err != nil {
			t.Errorf("a %s with %+v: %v", test.role, a.Release, err)
		}
	}
}

func TestPromotionsAndReadmissionsKeepToTheVersionSkew(t *testing.T) {
	c := bootstrap(t, config.Cluster{})
	c.join("old", config.Worker)
	c.join("w", config.Worker)
	store, cache := c.restarted()
	cache.NoteRelease("a", withMinor(40, 1))
	cache.NoteRelease("old", withMinor(37, 1))
	cache.NoteRelease("w", withMinor(41, 1))
	controller := []string{config.Controller}
	refused(t, store.SetRoles(t.Context(), "old", controller), "let it be a worker until")
	refused(t, store.SetRoles(t.Context(), "w", controller), `run "keelson upgrade --node old" first`)

	back := membership.Readmission{
		Name:      "w",
		MachineID: "machine",
		OldKey:    c.public("w"),
		NewKey:    c.public("new"),
		Release:   withMinor(41, 1),
		By:        membership.OwnerID,
	}
	if _, err := store.Readmit(t.Context(), back); reason.Of(err) != reason.VersionSkew {
		t.Errorf("a newer worker's readmission: %v", err)
	}
	back.Release = withMinor(40, 1)
	must(store.Readmit(t.Context(), back))
	cache.NoteRelease("w", back.Release)
	if err := store.SetRoles(t.Context(), "w", controller); err != nil {
		t.Error(err)
	}
}
