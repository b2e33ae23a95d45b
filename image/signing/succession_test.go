package signing_test

import (
	"crypto/rsa"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/signing"
)

func TestASuccessionTrustsBothKeysUntilTheBootFilesAreSignedAnew(t *testing.T) {
	old, next := imagetest.Key(t), imagetest.Key(t)
	synctest.Test(t, func(t *testing.T) {
		firmware := signing.Firmware{}
		apply := func(settings []signing.Setting) {
			for _, s := range settings {
				content, err := s.Content()
				imagetest.Must(t, err)
				firmware[s.Variable] = content
			}
		}
		expectTrust := func(key signing.Key, want string) {
			t.Helper()
			got, err := firmware.Trusting(key.Certificate.RawSubjectPublicKeyInfo)
			if err != nil || strings.Join(got, " ") != want {
				t.Errorf("the key is in %q, want %q: %v", got, want, err)
			}
		}
		enrolment, err := old.Enrolment()
		imagetest.Must(t, err)
		apply(enrolment)

		succession := signing.Succession{Next: next, Former: [][]byte{old.Certificate.RawSubjectPublicKeyInfo}}
		if _, _, err := succession.Settings(firmware); !errors.Is(err, signing.ErrNotOwner) {
			t.Errorf("without the old key: %v", err)
		}
		succession.Held = []*rsa.PrivateKey{old.PrivateKey}
		before, after, err := succession.Settings(firmware)
		imagetest.Must(t, err)
		apply(before)
		expectTrust(old, "db KEK PK")
		expectTrust(next, "db")
		apply(after)
		expectTrust(old, "")
		expectTrust(next, "db KEK PK")

		before, after, err = succession.Settings(firmware)
		if err != nil || len(before)+len(after) > 0 {
			t.Errorf("once it is done, %d settings are left: %v", len(before)+len(after), err)
		}
	})
}
