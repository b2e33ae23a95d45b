package provision

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/imagetest"
)

// ownerIn takes a function's results.
func ownerIn(t *testing.T) func([]byte, error) seed.Owner {
	return func(encoded []byte, err error) seed.Owner {
		t.Helper()
		var s seed.Seed
		imagetest.Must(t, err)
		imagetest.Must(t, json.Unmarshal(encoded, &s))
		return s.Owner
	}
}

func keysIn(h state.Home) []string {
	names, _ := filepath.Glob(h.Path("keys/*")) // the pattern is valid
	return names
}

func TestARecoveryKeyThatIsKeptOfflineStaysTheOwners(t *testing.T) {
	c := conn.Cluster{Home: state.Home(t.TempDir())}
	first, err := c.Home.Owner()
	imagetest.Must(t, err)
	imagetest.Must(t, os.Remove(c.Home.RecoveryFile()))
	for kind, got := range map[string]seed.Owner{
		"bootstrap": ownerIn(t)(BootstrapSeed(c, Bootstrap{Name: "a", Secret: "secret", Config: &config.File{}})),
		"joining":   ownerIn(t)(JoinSeed(c.Home, "b", "secret", &nodev1.CreateTokenResponse{}, config.File{})),
	} {
		if !reflect.DeepEqual(got, first) {
			t.Errorf("a %s seed has other keys than those that were made", kind)
		}
	}
	if _, err := os.Stat(c.Home.RecoveryFile()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("another recovery key has taken its place: %v", err)
	}
}

func TestAnInvitationLeavesNoKeysInTheHomeOfAnotherAdmin(t *testing.T) {
	c := conn.Cluster{Home: state.Home(t.TempDir())}
	user, err := c.Home.EnsureUser()
	if err != nil {
		t.Fatal(err)
	}
	before := keysIn(c.Home)
	owner := ownerIn(t)(JoinSeed(c.Home, "b", "secret", &nodev1.CreateTokenResponse{}, config.File{}))
	if after := keysIn(c.Home); !reflect.DeepEqual(after, before) {
		t.Errorf("the home had %v, and has %v", before, after)
	}
	if !reflect.DeepEqual(owner.Admin, user.Leaf.RawSubjectPublicKeyInfo) {
		t.Error("the machine would not obey who invited it")
	}
	const secret = "a secret that is long enough"
	encoded, err := json.Marshal(seed.Seed{Version: seed.Version, Action: seed.Found, Secret: secret, Owner: owner})
	if _, invalid := seed.Parse(encoded); err != nil || invalid != nil {
		t.Errorf("a node would refuse these keys: %v", errors.Join(err, invalid))
	}
}

func TestARecoveryKeyThatIsPutInTheHomeIsTheOwnersFromThenOn(t *testing.T) {
	own, other := state.Home(t.TempDir()), state.Home(t.TempDir())
	_, err := own.Owner()
	imagetest.Must(t, err)
	want, err := other.Owner()
	imagetest.Must(t, err)
	imagetest.Must(t, os.Rename(other.RecoveryFile(), own.RecoveryFile()))
	with, err := own.Owner()
	imagetest.Must(t, err)
	imagetest.Must(t, os.Remove(own.RecoveryFile()))
	without, err := own.Owner()
	imagetest.Must(t, err)
	if !reflect.DeepEqual(with.RecoveryEncryption, want.RecoveryEncryption) || !reflect.DeepEqual(without, with) {
		t.Error("the home went by the key that it had before")
	}
}

func TestASeedForAnotherOwnerMakesNoKeys(t *testing.T) {
	want, err := state.Home(t.TempDir()).Owner()
	imagetest.Must(t, err)
	c := conn.Cluster{Home: state.Home(t.TempDir())}
	got := ownerIn(t)(BootstrapSeed(c, Bootstrap{Name: "a", Secret: "secret", Config: &config.File{}, Owner: &want}))
	if !reflect.DeepEqual(got, want) || len(keysIn(c.Home)) != 0 {
		t.Errorf("the seed's keys are the owner's: %t; the home has %v", reflect.DeepEqual(got, want), keysIn(c.Home))
	}
}

func TestAFirstNodeNeedsBothRolesAndRealSecrets(t *testing.T) {
	hidden := config.Cluster{Metrics: config.Metrics{Token: "(hidden 1a2b3c4d5e6f)"}}
	for name, c := range map[string]struct {
		settings config.File
		valid    bool
	}{
		"the defaults":           {valid: true},
		"another node's role":    {config.File{Nodes: []config.Node{{Name: "b", Roles: []string{"worker"}}}}, true},
		"one role":               {config.File{Nodes: []config.Node{{Name: "a", Roles: []string{"worker"}}}}, false},
		"a secret's placeholder": {config.File{Cluster: hidden}, false},
	} {
		if err := CheckBootstrapConfig("a", &c.settings); (err == nil) != c.valid {
			t.Errorf("%s: the error is: %v", name, err)
		}
	}
}
