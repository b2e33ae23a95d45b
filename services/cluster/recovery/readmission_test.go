package recovery

import (
	"os"
	"testing"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// committed returns the root of a removed node that has committed its readmission.
func committed(t *testing.T) (string, Readmission) {
	root := t.TempDir()
	r := Readmission{
		Identity:   &identity.Identity{Name: "b", Credential: []byte("new"), Step: 6, Owner: seed.Owner{Serial: 2}},
		MemberList: membership.List{Revision: 20},
		Settings:   nodeconfig.Assignment{},
	}
	old := identity.Identity{Name: "b", Credential: []byte("old"), Step: 3}
	etcdtest.Check(t, old.Save(root+layout.Identity))
	etcdtest.Check(t, membership.ListFormat.Save(root+layout.MemberList, membership.List{Revision: 9, Removed: true}))
	etcdtest.Check(t, readmissionFormat.Save(root+layout.Readmission, r))
	return root, r
}

func TestAReadmissionIsFinishedWhereverItWasCut(t *testing.T) {
	cuts := map[string]func(root string, r Readmission){
		"before the first write": func(string, Readmission) {},
		"between the list and the settings": func(root string, _ Readmission) {
			etcdtest.Check(t, os.Mkdir(root+layout.Settings, 0o700)) // so that it cannot be written
			if finish(root) == nil {
				t.Error("the failure is not reported")
			}
			etcdtest.Check(t, os.Remove(root+layout.Settings))
		},
		"after the last write": func(root string, r Readmission) { etcdtest.Check(t, r.install(root)) },
	}
	for when, cut := range cuts {
		root, r := committed(t)
		secrets := identity.ControllerSecrets{ID: "1"}
		etcdtest.Check(t, identity.ControllerSecretsFormat.Save(root+layout.ControllerSecrets, secrets))
		cut(root, r)
		etcdtest.Check(t, finish(root))

		id, list := must(identity.Load(root+layout.Identity)), must(membership.ListFormat.Load(root+layout.MemberList))
		if string(id.Credential) != "new" || list.Removed || list.Revision != 20 {
			t.Errorf("%s: the key is the %s one, and the list is %+v", when, id.Credential, list)
		}
		must(nodeconfig.Open(root+layout.Settings, func(_, _ nodeconfig.Assignment) {}))
		origin := must(etcd.Unsaved(root+layout.RecoveryOrder, &etcd.Origin{}))
		if origin.Step != 3 || origin.MemberList.Revision != 9 || origin.Owner.Serial != 2 {
			t.Errorf("%s: etcd's old data would be saved as %+v", when, origin)
		}
		if _, err := os.Stat(root + layout.Readmission); err == nil {
			t.Errorf("%s: the readmission would be done again", when)
		}
	}
}

func TestAReadmittedWorkerGetsNoOrderForEtcd(t *testing.T) {
	root, _ := committed(t)
	etcdtest.Check(t, finish(root))
	if _, err := os.Stat(root + layout.RecoveryOrder); err == nil {
		t.Error("there is an order, which nothing would remove")
	}
}
