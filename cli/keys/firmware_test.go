package keys

import (
	"context"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/nodetest"
)

type firmwareNode struct {
	*nodetest.Node
	needless bool
}

func (n firmwareNode) PrepareFirmwareUpdate(
	_ context.Context, request *nodev1.PrepareFirmwareUpdateRequest,
) (*nodev1.PrepareFirmwareUpdateResponse, error) {
	n.Record(request.GetWithin().AsDuration().String())
	return &nodev1.PrepareFirmwareUpdateResponse{Needless: n.needless}, nil
}

func TestEveryNodeIsPreparedThoughOneIsTooOld(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(
		firmwareNode{Node: nodetest.Controller("a")},
		nodetest.Worker("b"),
		firmwareNode{Node: nodetest.Worker("c"), needless: true},
	)
	cluster := c.Conn()
	cluster.UI.Yes = false
	nodetest.WantError(t, PrepareFirmwareUpdate(t.Context(), cluster, time.Hour), "one of the 3 machines")
	cluster.UI.Yes = true
	nodetest.WantError(t, PrepareFirmwareUpdate(t.Context(), cluster, time.Second), "from a minute to 30 days")
	c.WantEvents()

	nodetest.WantError(t, PrepareFirmwareUpdate(t.Context(), cluster, time.Hour), "b: its release cannot")
	c.WantEvents("a: 1h0m0s", "c: 1h0m0s")
	if said := c.Said(); !strings.Contains(said, "a: prepared") || !strings.Contains(said, "c: nothing to do") {
		t.Errorf("it said: %s", said)
	}
}

func TestOneNodeIsPreparedWithNoQuestion(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(firmwareNode{Node: nodetest.Controller("a")}, firmwareNode{Node: nodetest.Worker("b")})
	cluster := c.Conn()
	cluster.Node, cluster.UI.Yes = "b", false
	nodetest.Must(t, PrepareFirmwareUpdate(t.Context(), cluster, time.Hour))
	nodetest.Must(t, CancelFirmwareUpdate(t.Context(), cluster))
	c.WantEvents("b: 1h0m0s", "b: 0s")
}

func TestTooLongAPreparationIsRefusedInDays(t *testing.T) {
	err := PrepareFirmwareUpdate(t.Context(), nodetest.NewCluster(t).Conn(), 60*24*time.Hour)
	if err == nil || !strings.Contains(err.Error(), "30 days") || strings.Contains(err.Error(), "1440h") {
		t.Errorf("got %v", err)
	}
}
