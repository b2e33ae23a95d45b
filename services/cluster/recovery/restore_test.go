package recovery

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/storage/backupfile"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// listOf returns a list whose members have their names for keys.
func listOf(names string) membership.List {
	list := membership.List{Members: map[string]*membership.Member{}}
	for name := range strings.FieldsSeq(names) {
		list.Members[name] = &membership.Member{Name: name, Key: []byte(name)}
	}
	return list
}

func TestARestoreTakesOverNoRunningCluster(t *testing.T) {
	for name, c := range map[string]struct {
		own, saved, running string
		allowed             bool
	}{
		"a new machine":                    {"self", "a b", "", true},
		"a survivor":                       {"self a", "self a", "", true},
		"a rehearsal beside the cluster":   {"self", "a b", "b", false},
		"a member of another cluster":      {"self x", "a b", "", false},
		"a controller that joined is left": {"self later", "self", "later", false},
		"a node that its list has lost":    {"a b", "self a b", "", false},
	} {
		running := func(list membership.List) []string {
			if list.Members[c.running] == nil {
				return nil
			}
			return []string{c.running}
		}
		err := checkAlone(membership.View{List: listOf(c.own), Self: "self"}, listOf(c.saved), running)
		if (err == nil) != c.allowed || (err != nil && reason.Of(err) != reason.RestoreUnsafe) {
			t.Errorf("%s: the error is %v", name, err)
		}
	}
}

func TestWhichSecretsOpenTheDataThatARestoreReplaces(t *testing.T) {
	own, restored := pki.Secrets{ClusterKey: pki.NewClusterKey()}, pki.Secrets{ClusterKey: pki.NewClusterKey()}
	format, newer := identity.ControllerSecretsFormat, identity.ControllerSecretsFormat
	newer.Version++
	held := identity.ControllerSecrets{Secrets: own}
	for name, c := range map[string]struct {
		prepare func(path string) error
		want    pki.ClusterKey
	}{
		"sound":      {func(path string) error { return format.Save(path, held) }, own.ClusterKey},
		"missing":    {func(string) error { return nil }, restored.ClusterKey},
		"damaged":    {func(path string) error { return os.WriteFile(path, []byte("{"), 0o600) }, restored.ClusterKey},
		"newer":      {func(path string) error { return newer.Save(path, held) }, nil},
		"unreadable": {func(path string) error { return os.Mkdir(path, 0o700) }, nil},
	} {
		path := filepath.Join(t.TempDir(), "secrets")
		etcdtest.Check(t, c.prepare(path))
		got, err := secretsOfOldData(path, restored)
		if !bytes.Equal(got.ClusterKey, c.want) || (err != nil) != (c.want == nil) {
			t.Errorf("%s: it chose other secrets, or the error %v is wrong", name, err)
		}
	}
}

func TestThePlanOfARestoreKeepsRevocationsAndLetsTheCallerIn(t *testing.T) {
	old, secrets, err := identity.Bootstrap(seed.Seed{Name: "old"})
	etcdtest.Check(t, err)
	saved := membership.FirstList(old, must(pki.ParseCertificate(old.Credential)))
	saved.Revision = 9
	saved.Members["stolen"] = &membership.Member{Name: "stolen", Key: []byte("stolen"), Index: 1}
	saved.Members["kept"] = &membership.Member{Name: "kept", Key: []byte("kept"), Index: 2}
	id, otherSecrets, err := identity.Bootstrap(seed.Seed{Name: "new"})
	etcdtest.Check(t, err)
	revoke := func(name string, signer pki.Secrets) revocation.List {
		list := revocation.List{Nodes: []string{revocation.Digest([]byte(name))}}
		return must(list.SignedBy(must(signer.CA(pki.Node))))
	}
	key := must(pki.ParseCertificate(id.Credential))
	r := Restore{
		Identity:    id,
		Node:        must(peerapi.NewNode(id, membership.NewCache(id.Name, key, membership.List{}), "boot")),
		Settings:    nodeconfig.Assignment{Disks: []config.Disk{{Name: "own"}}},
		Admin:       []byte("caller"),
		Revocations: []revocation.List{revoke("stolen", secrets), revoke("kept", otherSecrets)},
	}
	file := &config.File{Cluster: config.Cluster{Name: "lab"}}
	contents := backup.Contents{Secrets: secrets, MemberList: saved, Config: file}
	p := must(r.plan(backupfile.Header{Revision: 9}, contents))

	list, ca := p.MemberList, must(secrets.CA(pki.Node))
	if voters := list.Voters(); len(voters) != 1 || voters[0].Name != "new" || p.Identity.Index != 3 || !list.Restored {
		t.Errorf("the voters are %v, and the node has the index %d", voters, p.Identity.Index)
	}
	if !list.Members["stolen"].Leaving || list.Members["kept"].Leaving || list.Keys.Revocations.Verify(ca) != nil {
		t.Errorf("the revocations are %+v", list.Keys.Revocations)
	}
	isCaller := func(u membership.User) bool { return string(u.Key) == "caller" && u.Role == membership.Admin }
	if !slices.ContainsFunc(list.Keys.Users, isCaller) {
		t.Errorf("the users are %+v", list.Keys.Users)
	}
	renewed := must(pki.ParseCertificate(p.Identity.Credential))
	if ca.Check(renewed) != nil || !renewed.Key.Equal(key.Key) || p.Identity.Bootstrapped {
		t.Error("the node should keep its key, under the restored CA, and never bootstrap again")
	}
	if p.Order.RecoveryEpoch != list.Revision || len(p.Settings.Disks) != 1 || p.Identity.Cluster.Name != "lab" {
		t.Errorf("the order is %+v, and the disks are %v", p.Order, p.Settings.Disks)
	}
}
