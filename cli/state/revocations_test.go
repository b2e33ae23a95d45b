package state

import (
	"fmt"
	"testing"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/image/imagetest"
)

func TestAHomeKeepsEachClustersNewestRevocations(t *testing.T) {
	h := Home(t.TempDir())
	bootstrap := func(local bool) *pki.CA {
		ca, err := pki.NewCA("node")
		imagetest.Must(t, err, h.Forget(), h.Save(Cluster{Local: local, CAs: string(ca.Bundle())}))
		return ca
	}
	hear := func(signer *pki.CA, users ...string) error {
		list, err := revocation.List{Users: users}.SignedBy(signer)
		imagetest.Must(t, err)
		document, err := revocation.Format.Encode(list)
		imagetest.Must(t, err)
		return h.KeepRevocations(document)
	}
	first := bootstrap(false)
	imagetest.Must(t, hear(first, "a"), hear(first, "a", "b"), hear(first, "a")) // the last from a node that is behind
	second := bootstrap(false)
	imagetest.Must(t, hear(second, "a", "b", "c"))
	if hear(first, "a", "b", "forged") == nil {
		t.Error("a CA that is no longer pinned is believed")
	}
	imagetest.Must(t, hear(bootstrap(true), "rehearsed"))
	for local, want := range map[bool]string{false: "[a b][a b c]", true: "[a b][a b c][rehearsed]"} {
		lists, err := h.Revocations(local)
		got := ""
		for _, l := range lists {
			got += fmt.Sprint(l.Users)
		}
		if err != nil || got != want {
			t.Errorf("for a cluster that is local (%t) it has %s: %v", local, got, err)
		}
	}
}
