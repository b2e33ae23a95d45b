package main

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
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/storage/backupfile"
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
	names, _ := filepath.Glob(h.Path("keys/*")) // the pattern is well formed
	return names
}

func TestARecoveryKeyThatIsKeptOfflineStaysTheOwners(t *testing.T) {
	c := &cli{home: state.Home(t.TempDir())}
	first, err := c.home.Owner()
	imagetest.Must(t, err)
	imagetest.Must(t, os.Remove(c.home.RecoveryFile()))
	for kind, got := range map[string]seed.Owner{
		"founding": ownerIn(t)(c.foundingSeed("a", "secret", &config.File{})),
		"joining":  ownerIn(t)(c.joiningSeed("b", "secret", &nodev1.CreateTokenResponse{}, config.File{})),
	} {
		if !reflect.DeepEqual(got, first) {
			t.Errorf("a %s seed has other keys than those that were made", kind)
		}
	}
	if _, err := os.Stat(c.home.RecoveryFile()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("another recovery key has taken its place: %v", err)
	}
}

func TestAnInvitationLeavesNoKeysInTheHomeOfAnotherAdmin(t *testing.T) {
	c := &cli{home: state.Home(t.TempDir())}
	user, err := c.home.EnsureUser()
	if err != nil {
		t.Fatal(err)
	}
	before := keysIn(c.home)
	owner := ownerIn(t)(c.joiningSeed("b", "secret", &nodev1.CreateTokenResponse{}, config.File{}))
	if after := keysIn(c.home); !reflect.DeepEqual(after, before) {
		t.Errorf("the home had %v, and has %v", before, after)
	}
	if !reflect.DeepEqual(owner.Admin, user.Leaf.RawSubjectPublicKeyInfo) {
		t.Error("the machine would not obey who invited it")
	}
	encoded, err := json.Marshal(
		seed.Seed{Version: seed.Version, Action: seed.Found, Secret: "a secret that is long enough", Owner: owner},
	)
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

func TestARestoreInANewHomeMakesNoRecoveryKey(t *testing.T) {
	want, err := state.Home(t.TempDir()).Owner()
	r := restore{
		cli:    &cli{home: state.Home(t.TempDir())},
		Reader: &backupfile.Reader{Header: backupfile.Header{Owner: want}},
	}
	imagetest.Must(t, err)
	imagetest.Must(t, r.inherit())
	got := ownerIn(t)(r.foundingSeed("a", "secret", &config.File{}))
	user, err := r.home.Admin()
	if err != nil {
		t.Fatal(err)
	}
	if want.Admin = user.Leaf.RawSubjectPublicKeyInfo; !reflect.DeepEqual(got, want) || len(keysIn(r.home)) != 1 {
		t.Errorf("the seed's keys are the backup's: %t; the home has %v", reflect.DeepEqual(got, want), keysIn(r.home))
	}
}
