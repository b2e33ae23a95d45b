package configrollout

import (
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

func fileWithNamespaces(names ...string) []byte {
	text := []byte("apiVersion: keelson/v1\nkind: Cluster\naddons:\n")
	for _, name := range names {
		const addon = "- {name: %s, manifest: '{apiVersion: v1, kind: Namespace, metadata: {name: %[1]s}}'}\n"
		text = fmt.Appendf(text, addon, name)
	}
	return text
}

func TestNoObjectIsDroppedWithoutAPlan(t *testing.T) {
	first, err := config.Parse("first", fileWithNamespaces("shop"))
	if err != nil {
		t.Fatal(err)
	}
	first.SetDefaults()
	cache := membership.NewCache("a", pki.Certificate{}, membership.List{})
	s, err := Open(t.Context(), etcdtest.Alone(t).Dial(), cache, pki.Keyring{pki.NewClusterKey()}, first)
	if err != nil {
		t.Fatal(err)
	}
	s.planSocket = filepath.Join(t.TempDir(), "nobody-listens")
	refuses := func(want string) {
		t.Helper()
		_, err := s.Apply(t.Context(), Change{Text: fileWithNamespaces("other")})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("want %q, got %v", want, err)
		}
	}
	cache.SetPresence("b", &membership.Presence{Config: 1})
	refuses("b runs a release that would delete it")
	cache.SetPresence("b", &membership.Presence{Config: 1, PlansRemovals: true})
	refuses("Kubernetes cannot tell what would be deleted")

	// A change that drops nothing needs no Kubernetes, and keeps what was agreed to before.
	earlier := kubelink.Consent{Delete: []config.ObjectName{{Kind: "ConfigMap", Namespace: "shop", Name: "old"}}}
	put, err := putConsent(1, earlier)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := s.etcd.Do(t.Context(), put); err != nil {
		t.Fatal(err)
	}
	out, err := s.Apply(t.Context(), Change{Text: fileWithNamespaces("shop", "other")})
	if err != nil || out.Revision != 2 {
		t.Fatalf("%+v, %v", out, err)
	}
	if now, err := s.consent(t.Context(), 2); err != nil || !reflect.DeepEqual(now, earlier) {
		t.Errorf("the consent is %+v, %v", now, err)
	}
}
