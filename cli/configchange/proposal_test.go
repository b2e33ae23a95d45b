package configchange

import (
	"fmt"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestDropsAreFoundWithoutAPlan(t *testing.T) {
	const (
		claim  = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: shop}}\n---\n"
		secret = "{apiVersion: v1, kind: Secret, metadata: {name: key}}\n---\n"
		hidden = "(hidden 1a2b3c4d5e6f)\n---\n"
		// The first release took a bare yes for text.
		labelled = "{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {watched: %s}}}"
	)
	for _, c := range []struct{ from, to, want string }{
		{claim, claim + secret, ""},
		{claim + hidden, secret + claim, ""},
		{claim + hidden, hidden, "PersistentVolumeClaim shop/data"},
		{claim + hidden, claim, "a Secret"},
		{fmt.Sprintf(labelled, "yes"), fmt.Sprintf(labelled, `"yes"`), ""},
		{fmt.Sprintf(labelled, "yes"), "", "Namespace default/shop"},
	} {
		got := firstDropped([]config.Addon{{Manifest: c.from}}, []config.Addon{{Manifest: c.to}})
		if got != c.want {
			t.Errorf("from %q to %q: got %q, want %q", c.from, c.to, got, c.want)
		}
	}
}
