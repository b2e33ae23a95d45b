package bootinfo

import (
	"fmt"
	"testing"

	"github.com/keelson-os/keelson/api/seed"
)

func TestTheOldestImageKeyStaysTheOneThatInstallersLookFor(t *testing.T) {
	var info Info
	info.SetOwner(seed.Owner{Image: []byte("third"), FormerImages: [][]byte{[]byte("first"), []byte("second")}})
	if got := fmt.Sprintf("%s %s", info.Owner.Image, info.Owner.FormerImages); got != "first [second third]" {
		t.Errorf("the keys are %s", got)
	}
}

func TestNoAdminsAreStoredDifferentlyFromUnknownAdmins(t *testing.T) {
	for _, admins := range [][]Admin{nil, {}} {
		data, err := Format.Encode(Info{Admins: admins})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := Format.Decode(data); err != nil || (got.Admins == nil) != (admins == nil) {
			t.Errorf("%#v came back as %#v: %v", admins, got.Admins, err)
		}
	}
}
