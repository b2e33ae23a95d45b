package nodeapi

import (
	"context"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// withVirtualIP returns the controller "a" of a cluster that has a virtual IP, and the worker "w" on AWS.
func withVirtualIP(t *testing.T, own config.Platform) *server {
	cache := membership.NewCache("a", pki.Certificate{}, membership.List{Members: map[string]*membership.Member{
		"a": {Name: "a", Roles: []string{config.Controller}, Platform: own},
		"w": {Name: "w", Roles: []string{config.Worker}, Platform: config.AWS},
	}})
	path := filepath.Join(t.TempDir(), "settings")
	assignment := nodeconfig.Assignment{Names: nodeconfig.Names{VirtualIP: "192.0.2.9"}}
	if err := nodeconfig.JoinAt(path, assignment, config.Network{}); err != nil {
		t.Fatal(err)
	}
	applier, err := nodeconfig.Open(path, func(_, _ nodeconfig.Assignment) {})
	if err != nil {
		t.Fatal(err)
	}
	self, _ := nodeOfNewCluster(t)
	peers, follower := graphtest.Given("follower", &peerapi.Node{MemberCache: cache})
	settings, keeper := graphtest.Given("settings", applier)
	current, rotator := graphtest.Given("identity", self.Identity)
	store, reconciler := graphtest.Given("reconciler", &membership.Store{}) // A refusal comes before its use.
	serving := make(chan context.Context, 1)
	api := graph.Service{Name: "node-api", Watches: graph.Keys(peers, settings, current, store), Run: handOver(serving)}
	graphtest.Run(t, follower, keeper, rotator, reconciler, api)
	synctest.Wait()
	return &server{api: API{Peers: peers, Settings: settings, Current: current, Store: store}, service: <-serving}
}

func TestAWorkerThatCannotHoldTheVirtualIPIsNotPromoted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clusterServer{server: withVirtualIP(t, config.Metal)}
		promotion := &nodev1.SetRolesRequest{Name: "w", Roles: []string{config.Controller}}
		if _, err := c.SetRoles(t.Context(), promotion); reason.Of(err) != reason.NoSharedLAN {
			t.Errorf("it is promoted with %v", err)
		}
		if err := c.checkPromotion("w", []string{config.Worker}); err != nil {
			t.Errorf("it cannot stay a worker: %v", err)
		}
		if err := withVirtualIP(t, config.AWS).checkPromotion("w", promotion.GetRoles()); err != nil {
			t.Errorf("a cluster that was upgraded in that cloud cannot replace a controller: %v", err)
		}
	})
}

func TestStatusWarnsOfAVirtualIPWhereThereIsNoSharedLAN(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for platform, want := range map[config.Platform]bool{config.Metal: false, config.AWS: true} {
			s, r := withVirtualIP(t, platform), report{StatusResponse: &nodev1.StatusResponse{}}
			view, err := s.view()
			if err != nil {
				t.Fatal(err)
			}
			s.describeSite(r, view)
			found := r.GetWarningDetails()
			if (len(found) == 1 && found[0].GetReason() == string(reason.NoSharedLAN)) != want {
				t.Errorf("on %q it warns of %v", platform, found)
			}
		}
	})
}

func TestAReadmissionIsHeldToTheMachinesPlatformAndTheSettings(t *testing.T) {
	file := &config.File{Cluster: config.Cluster{Kubernetes: config.Kubernetes{VirtualIP: "192.0.2.9"}}}
	applicant := &nodev1.Applicant{Hardware: []byte(`{"platform": "aws"}`)}
	r, err := toReadmission(&nodev1.ReadmitNodeRequest{Name: "w", Applicant: applicant}, file)
	if err != nil || r.Platform != config.AWS || r.Settings.VirtualIP == "" {
		t.Errorf("it is %+v: %v", r, err)
	}
}
