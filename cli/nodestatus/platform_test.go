package nodestatus

import (
	"strings"
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

func TestThePlatformHasALineUnlessItIsBareMetal(t *testing.T) {
	for want, p := range map[string]*nodev1.Platform{
		"":              nil,
		"a: on nocloud": {Name: "nocloud"},
		"a: on aws, eu-west-1a, m7i.large, 203.0.113.10": {
			Name:              "aws",
			Region:            "eu-west-1",
			Zone:              "eu-west-1a",
			InstanceType:      "m7i.large",
			ExternalAddresses: []string{"203.0.113.10"},
		},
	} {
		if got := strings.Join(Of("a", &nodev1.StatusResponse{Platform: p}).Notes(), "\n"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
