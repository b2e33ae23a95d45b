package namespaces

import (
	"fmt"
	"testing"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/state"
)

func (c addonCluster) onlyThePlanThatWasShownIsTaken(t *testing.T) {
	c.declare(t, addonOf("planned", configMapNamed("shown"), configMapNamed("spared")))
	c.awaitAddon(t, "planned", "applied", "")
	c.create(t, claimNamed(c.ownedBy(t, "sparing", "spared")))

	user, err := state.Home(c.Home).Admin()
	if err != nil {
		t.Fatal(err)
	}
	known := must[state.Cluster](t)(state.Home(c.Home).Cluster())
	conn, err := client.New(c.api, user, []byte(known.CAs))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	request := &nodev1.ApplyConfigRequest{Name: "empty", Text: []byte(top), DryRun: true}
	plan := must[*nodev1.ConfigChange](t)(conn.Cluster().ApplyConfig(t.Context(), request))

	request.DryRun = false
	_, err = conn.Cluster().ApplyConfig(t.Context(), request)
	clitest.Mentions(t, fmt.Sprint(err), "this would delete ConfigMap default/shown")

	// Without its claim the second one would go too, and that was not shown.
	c.Run(t, "kubectl", "delete", "pvc/sparing")
	request.AgreedPlan = plan.GetPlan()
	_, err = conn.Cluster().ApplyConfig(t.Context(), request)
	clitest.Mentions(t, fmt.Sprint(err), "have changed since they were shown")
	c.awaitLabel(t, "planned", "configmap/shown", "configmap/spared")
}
