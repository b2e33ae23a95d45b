package textfile_test

import (
	"testing"

	"github.com/keelson-os/keelson/api/textfile"
)

func TestAMarkIsFollowedAndAllElseIsLeftAlone(t *testing.T) {
	for saved, want := range map[string]string{
		"":                      "",
		"é\r\n":                 "é\r\n",
		"\ufeffé":               "é",
		"\xff\xfe\xe9\x00a\x00": "éa",
		"\xfe\xff\x00\xe9\x00a": "éa",
		"0\x82\xff\xfe\x00":     "0\x82\xff\xfe\x00",
	} {
		if got, err := textfile.Decode([]byte(saved)); string(got) != want || err != nil {
			t.Errorf("%q became %q, and not %q: %v", saved, got, want, err)
		}
	}
}
