package provision

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/wait"
)

// A newController has no add-ons, and is not ready without them.
type newController struct {
	*nodetest.Node
	revision int64
	refuses  bool
}

func (c newController) GetConfig(context.Context, *nodev1.GetConfigRequest) (*nodev1.GetConfigResponse, error) {
	const text = "{apiVersion: keelson/v1, kind: Cluster, name: lab}"
	return &nodev1.GetConfigResponse{Revision: c.revision, Text: text}, nil
}

func (c newController) ListRevisions(
	context.Context, *nodev1.ListRevisionsRequest,
) (*nodev1.ListRevisionsResponse, error) {
	return &nodev1.ListRevisionsResponse{Revisions: []*nodev1.Revision{{Number: 2, State: "applied"}}}, nil
}

func (c newController) ApplyConfig(_ context.Context, r *nodev1.ApplyConfigRequest) (*nodev1.ConfigChange, error) {
	f, err := config.Parse("sent", r.GetText())
	if err != nil || c.refuses {
		return nil, nodetest.Refusal(codes.FailedPrecondition, "", fmt.Sprint("refused: ", err))
	}
	if !r.GetDryRun() {
		c.Record(fmt.Sprintf("%s gets %s on %d", f.Cluster.Name, f.Cluster.Addons[0].Name, r.GetBaseRevision()))
	}
	return &nodev1.ConfigChange{Revision: 2, BaseRevision: 1, Difference: "+x", Plan: "p"}, nil
}

func TestTheFirstAddonsStayInTheHomeUntilTheClusterHasThem(t *testing.T) {
	const manifest = "{apiVersion: v1, kind: Secret, metadata: {name: hunter2}}"
	for name, c := range map[string]struct {
		controller newController
		want       []string
	}{
		"a new cluster":                {newController{revision: 1}, []string{"a: lab gets shop on 1"}},
		"one that has changed already": {newController{revision: 2}, nil},
		"one that refuses":             {newController{revision: 1, refuses: true}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			fake, controller := nodetest.NewCluster(t), c.controller
			controller.Node = nodetest.Controller("a")
			controller.Edit(func(s *nodev1.StatusResponse) { s.Ready = false })
			fake.Add(controller)
			cluster := fake.Conn()
			first := &config.File{Cluster: config.Cluster{Addons: []config.Addon{{Name: "shop", Manifest: manifest}}}}
			encoded, err := BootstrapSeed(cluster, Bootstrap{Name: "a", Config: first, Owner: &seed.Owner{}})
			if err != nil || strings.Contains(string(encoded), "hunter2") {
				t.Fatalf("the seed is %s: %v", encoded, err)
			}
			err = SendFirstAddons(t.Context(), cluster, wait.Watch{Node: controller.Address(), Timeout: time.Minute})
			left, _ := cluster.Home.FirstAddons()
			if (err != nil) != controller.refuses || (len(left) > 0) != controller.refuses {
				t.Errorf("%d add-ons are left, and the error is %v", len(left), err)
			}
			fake.WantEvents(c.want...)
		})
	}
}
