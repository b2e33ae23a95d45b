package builder

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/image/debian"
	"github.com/keelson-os/keelson/services/node/extras"
)

func TestExtrasThatCouldNotWorkAreRefused(t *testing.T) {
	for want, e := range map[string]Extras{
		"none of the packages has /usr/sbin/x": {Programs: []string{"/usr/sbin/x"}},
		"already has /etc/passwd":              {Links: map[string]string{"/etc/passwd": "x"}},
		"/var is a link, a file or a mount":    {Links: map[string]string{"/var/lib/x": "x"}},
		"is not an absolute path":              {Links: map[string]string{"/etc/../../x": "x"}},
		"no such file":                         {Files: map[string]string{"/etc/x": filepath.Join(t.TempDir(), "x")}},
		"is not a service's name":              {Services: []extras.Program{{Name: "../x"}}},
		"does not begin with a program": {
			Services: []extras.Program{{Name: "x", Command: []string{"/etc/passwd"}}},
		},
	} {
		b := &Builder{debian: &debian.Tree{}, Extras: e}
		tree := b.newTree()
		tree.file("etc/passwd", nil)
		if err := b.addExtras(tree); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got: %v", want, err)
		}
	}
}
