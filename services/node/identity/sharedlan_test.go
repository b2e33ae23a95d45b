package identity

import (
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/services/node/platform"
)

func TestNoClusterWithAVirtualIPIsStartedInACloud(t *testing.T) {
	s := seed.Seed{Action: seed.Found, Cluster: config.Cluster{Kubernetes: config.Kubernetes{VirtualIP: "192.0.2.9"}}}
	_, err := Provider{}.bootstrap(t.Context(), s, platform.Instance{Platform: config.Azure})
	if reason.Of(err) != reason.NoSharedLAN {
		t.Errorf("it gives %v", err)
	}
}
