package token_test

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/token"
)

func FuzzParse(f *testing.F) {
	whole := "keelson1.abcd2345." + strings.Repeat("a", 26) + "." + strings.Repeat("0", 64)
	pasted := strings.ToUpper(whole[:40]) + "\r\n" + whole[40:]
	for _, seed := range []string{whole, pasted, whole[:99], whole + ".", "", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := token.Parse(text)
		if again, failure := token.Parse(parsed.Text()); again != parsed || (err == nil) != (failure == nil) {
			t.Errorf("%q is %v (%v), and then %v (%v)", text, parsed, err, again, failure)
		}
	})
}
