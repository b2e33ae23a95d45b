package main

import (
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestWithoutWireGuardTheDefaultPodNetworkIsRouted(t *testing.T) {
	for asked, want := range map[string]string{"": "routed", "routed": "routed", "none": "none"} {
		k := config.Kubernetes{PodNetwork: asked}
		if err := avoidWireGuard(&k); err != nil || k.PodNetwork != want {
			t.Errorf("%q became %q, and should be %q: %v", asked, k.PodNetwork, want, err)
		}
	}
	if avoidWireGuard(&config.Kubernetes{PodNetwork: "wireguard"}) == nil {
		t.Error("a cluster that asks for WireGuard gets none, and no error")
	}
}
