package nodeapi

import (
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

func TestWhomANodeWithoutItsIdentityObeys(t *testing.T) {
	var (
		found = &seed.Seed{Secret: "seed", Owner: seed.Owner{Admin: []byte("seeded"), RecoverySigning: []byte("r1")}}
		first = bootinfo.Info{Owner: seed.Owner{Admin: []byte("first"), RecoverySigning: []byte("r2")}}
		later = bootinfo.Info{Owner: first.Owner, Admins: []bootinfo.Admin{{Name: "ada", Key: []byte("later")}}}

		noInfo   = []graph.Status{{Name: bootInfoService, State: graph.Failed, LastError: "boom"}}
		starting = []graph.Status{{Name: stateService, State: graph.Starting}}
		locked   = []graph.Status{{Name: stateService, State: graph.Starting, Detail: "locked"}}
	)
	exposed := func(action string) *seed.Seed {
		return &seed.Seed{Action: action, Secret: found.Secret, Exposed: true, Owner: found.Owner}
	}
	listed := membership.List{Revision: 5}
	listed.Keys.Users = []membership.User{
		{Name: "ada", Key: []byte("listed"), Role: membership.Admin},
		{Name: "rae", Key: []byte("reader"), Role: membership.Reader},
	}
	type outcome struct {
		keys, recoveryKey, secret string
		adoptable, rescue         bool
	}
	for name, c := range map[string]struct {
		state startup
		list  membership.List
		tpm   bool
		want  outcome
	}{
		"nobody, at first": {},
		"anybody with the code, while it waits to be adopted": {
			state: startup{adoptionCode: "code"},
			want:  outcome{secret: "code", adoptable: true},
		},
		"only the adopter, afterwards": {
			state: startup{adoptionCode: "code", adopted: found},
			want:  outcome{keys: "seeded", secret: "seed"},
		},
		"not a seed, before the boot info is read": {state: startup{seed: found}},
		"a seed, if the boot info cannot be read": {
			state: startup{seed: found, services: noInfo},
			want:  outcome{keys: "seeded", recoveryKey: "r1", secret: "seed"},
		},
		"a seed only for a rescue, if a TPM guards the disks": {
			state: startup{seed: found, bootInfoRead: true},
			tpm:   true,
			want:  outcome{keys: "seeded", recoveryKey: "r1", secret: "seed", rescue: true},
		},
		"the boot info's admins over an old seed's": {
			state: startup{seed: found, bootInfo: later, bootInfoRead: true},
			want:  outcome{keys: "later", recoveryKey: "r2", secret: "seed"},
		},
		"an exposed seed with its secret, on a new first node": {
			state: startup{seed: exposed(seed.Found), bootInfoRead: true},
			want:  outcome{keys: "seeded", recoveryKey: "r1", secret: "seed"},
		},
		"but without it once the node has had an identity": {
			state: startup{seed: exposed(seed.Found), bootInfo: later, bootInfoRead: true},
			want:  outcome{keys: "later", recoveryKey: "r2"},
		},
		"or a member list": {
			state: startup{seed: exposed(seed.Found), bootInfoRead: true},
			list:  listed,
			want:  outcome{keys: "listed", recoveryKey: "r1"},
		},
		"and always without it on a machine that waits to join": {
			state: startup{seed: exposed(seed.Join), bootInfoRead: true},
			want:  outcome{keys: "seeded", recoveryKey: "r1"},
		},
		"not the boot info, while the boot succeeds": {
			state: startup{bootInfo: first, bootInfoRead: true, services: starting},
		},
		"the boot info for a rescue, once it is stuck": {
			state: startup{bootInfo: first, bootInfoRead: true, services: locked},
			want:  outcome{keys: "first", recoveryKey: "r2", rescue: true},
		},
		"the member list's admins over the boot info's, and no reader": {
			state: startup{bootInfo: later, bootInfoRead: true, services: locked},
			list:  listed,
			want:  outcome{keys: "listed", recoveryKey: "r2", rescue: true},
		},
	} {
		c.state.memberList = func() membership.List { return c.list }
		c.state.hasTPM = func() bool { return c.tpm }
		a := c.state.access()
		got := outcome{recoveryKey: string(a.recoveryKey), secret: a.secret, adoptable: a.adoptable, rescue: a.rescue}
		for _, user := range a.users {
			got.keys += string(user.Key)
		}
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestACallerIsKnownByItsKey(t *testing.T) {
	a := access{users: []membership.User{{Name: "ada", Key: []byte("a")}}, recoveryKey: []byte("r")}
	for key, want := range map[string]string{"a": "ada", "r": "the recovery key", "x": ""} {
		conn := tls.ConnectionState{PeerCertificates: []*x509.Certificate{{RawSubjectPublicKeyInfo: []byte(key)}}}
		if got := a.caller(conn).Name; got != want {
			t.Errorf("the key %s is taken for %q, want %q", key, got, want)
		}
	}
	if got := a.caller(tls.ConnectionState{}).Name; got != "" {
		t.Errorf("a caller with no certificate is taken for %q", got)
	}
}
