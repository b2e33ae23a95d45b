package backups

import "testing"

func TestABackupIsTheUsersIfTheHomeOrTheUserKnowsItsSigner(t *testing.T) {
	const hash = "0123456789abcdef0123"
	for _, test := range []struct {
		given       string
		known, want bool
	}{
		{given: "", known: true, want: true},
		{given: ""},
		{given: "0123456789ABCDEF", want: true},
		{given: "0123456789abcde"},
		{given: "ffffffffffffffff", known: true},
	} {
		if err := checkSigner(hash, test.given, test.known); (err == nil) != test.want {
			t.Errorf("%+v: %v", test, err)
		}
	}
}
