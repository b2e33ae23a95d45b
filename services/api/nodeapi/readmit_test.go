package nodeapi

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

// nodeOfNewCluster returns the first node of a cluster, and that cluster's CAs.
func nodeOfNewCluster(t *testing.T) (*member, *pki.CA) {
	t.Helper()
	id, _, err := identity.Bootstrap(seed.Seed{Name: "a"})
	if err != nil {
		t.Fatal(err)
	}
	certificate, err := pki.ParseCertificate(id.Credential)
	if err != nil {
		t.Fatal(err)
	}
	self := &member{Identity: id, certificate: certificate}
	cas, err := self.ownCluster(id.Trust, nil)
	if err != nil {
		t.Fatal(err)
	}
	return self, cas
}

func TestANodeReturnsOnlyToItsOwnCluster(t *testing.T) {
	self, _ := nodeOfNewCluster(t)
	other, _ := nodeOfNewCluster(t)
	for want, bundle := range map[string][]byte{"another cluster": other.Trust, "no PEM certificate": nil} {
		if _, err := self.ownCluster(bundle, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestWhenANodeKnowsThatItIsShutOut(t *testing.T) {
	self, cas := nodeOfNewCluster(t)
	_, restored := nodeOfNewCluster(t)
	connected := membership.View{Presence: map[string]membership.Presence{"b": {}}}
	if isShutOut(self, connected, cas) {
		t.Error("a member is shut out")
	}
	removed := connected
	removed.Removed = true
	revoked := connected
	revoked.Keys.Revocations = revoking(self)
	ahead := &member{Identity: &identity.Identity{Step: 3}, certificate: self.certificate}
	for why, shutOut := range map[string]bool{
		"removed":                isShutOut(self, removed, cas),
		"revoked, but listed":    isShutOut(self, revoked, cas),
		"not connected":          isShutOut(self, membership.View{}, cas),
		"ahead of the rotations": isShutOut(ahead, connected, cas),
		"of an undone CA":        isShutOut(self, connected, restored),
	} {
		if !shutOut {
			t.Errorf("a node that is %s is not shut out", why)
		}
	}
}

func TestOnlyAdminsAndTheRecoveryKeyReadmit(t *testing.T) {
	const prepare, readmit = nodev1.Recovery_PrepareReadmission_FullMethodName, nodev1.Recovery_Readmit_FullMethodName
	for _, method := range []string{prepare, readmit, nodev1.Cluster_ReadmitNode_FullMethodName} {
		allowed := map[membership.Role]bool{
			membership.Admin:    true,
			membership.Operator: false,
			recoveryRole:        method == prepare || method == readmit,
		}
		for role, want := range allowed {
			if err := (access{}).permit(membership.User{Name: "u", Role: role}, method); (err == nil) != want {
				t.Errorf("%s by the role %s: %v", method, role, err)
			}
		}
		if (access{adoptable: true}).permit(membership.User{}, method) == nil {
			t.Errorf("a stranger may call %s", method)
		}
	}
}

func TestAReadmissionIsHeldToTheConfiguration(t *testing.T) {
	file := &config.File{}
	applicant := &nodev1.Applicant{Group: "gone", Hardware: []byte("{}")}
	request := &nodev1.ReadmitNodeRequest{Name: "w", Applicant: applicant}
	if r, err := toReadmission(request, file); err != nil || r.UsualGroup != "" {
		t.Errorf("the group is %q, and the error is %v", r.UsualGroup, err)
	}
	file.Cluster.Require.TPM = true
	if _, err := toReadmission(request, file); err == nil || !strings.Contains(err.Error(), "TPM") {
		t.Errorf("a machine with no TPM gives: %v", err)
	}
}

func revoking(m *member) revocation.List {
	return revocation.List{Nodes: []string{revocation.Digest(m.certificate.Certificate.RawSubjectPublicKeyInfo)}}
}

func TestAControllerThatIsRestoredAfterItsRemovalServesWithAnotherKey(t *testing.T) {
	id, secrets, err := identity.Bootstrap(seed.Seed{Name: "a"})
	if err != nil {
		t.Fatal(err)
	}
	own, err := pki.ParseCertificate(id.Credential)
	if err != nil {
		t.Fatal(err)
	}
	self, file := &member{Identity: id, certificate: own}, filepath.Join(t.TempDir(), "secrets")
	if err := identity.ControllerSecretsFormat.Save(file, identity.ControllerSecrets{Secrets: secrets}); err != nil {
		t.Fatal(err)
	}
	list := membership.FirstList(id, own)
	if !self.servingCertificate(list, file).Key.Equal(own.Key) {
		t.Error("an ordinary controller does not serve with its own key")
	}
	list.Keys.Revocations = revoking(self)
	cas, err := pki.Trust(id.Trust)
	if got := self.servingCertificate(list, file); err != nil || got.Key.Equal(own.Key) ||
		cas.Vouch(got.Certificate) != nil {
		t.Errorf("it serves with its revoked key, or with no certificate of the cluster's: %v", err)
	}
	list.Members["a"].Leaving = true
	if !self.servingCertificate(list, file).Key.Equal(own.Key) {
		t.Error("a controller that is being removed hides its key")
	}
}
