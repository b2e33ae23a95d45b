package namespaces

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const faultTargetTimeout = 5 * time.Second

// A faultTarget is a node, with a lasting connection to its API. To start the CLI for each look would
// take more CPU than most faults do.
type faultTarget struct {
	rig.Inside
	controller bool
	api        *client.Client
}

func faultTargets(t *testing.T, c rig.Cluster) (targets []faultTarget) {
	known := rig.Must[state.Cluster](t)(state.Home(c.Home).Cluster())
	admin, err := state.Home(c.Home).Admin()
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range c.Local(t).Machines {
		api := rig.Must[*client.Client](t)(client.New(m.NodeAPI.String(), admin, []byte(known.CAs)))
		t.Cleanup(func() { api.Close() })
		target := faultTarget{Inside: rig.Inside{Machine: m}, controller: m.Name != rig.Worker, api: api}
		targets = append(targets, target)
	}
	return targets
}

func (n faultTarget) String() string { return n.Name }

// awaitReady says what a node that was slow had been waiting for.
func (n faultTarget) awaitReady(t *testing.T, patience time.Duration) {
	began := time.Now()
	var last error
	graphtest.Eventually(t, patience, func() error {
		err := n.checkReady(t.Context())
		last = cmp.Or(err, last)
		return err
	})
	if took := time.Since(began); took > 15*time.Second {
		t.Logf("for %.0f s: %v", took.Seconds(), last)
	}
}

// checkReady wants all of the node's services to run, and the node to be connected to every controller.
func (n faultTarget) checkReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, faultTargetTimeout)
	defer cancel()
	status, err := n.api.Status(ctx, &nodev1.StatusRequest{})
	if err != nil {
		return fmt.Errorf("ask %s for its status: %w", n, err)
	}
	misses := func(warning *nodev1.Condition) bool {
		return warning.GetReason() == string(reason.ControllerDisconnected)
	}
	if !status.GetReady() || slices.ContainsFunc(status.GetWarningDetails(), misses) {
		return fmt.Errorf("%s has the problems %q, and the warnings %q", n, status.GetProblems(), status.GetWarnings())
	}
	return nil
}

// checkVoters wants the node to know the controllers among all as etcd's voters, and no others.
func (n faultTarget) checkVoters(ctx context.Context, all []faultTarget) error {
	ctx, cancel := context.WithTimeout(ctx, faultTargetTimeout)
	defer cancel()
	reply, err := n.api.ListNodes(ctx, &nodev1.ListNodesRequest{})
	if err != nil {
		return fmt.Errorf("ask %s for the members: %w", n, err)
	}
	votes := map[string]bool{}
	for _, m := range reply.GetMembers() {
		votes[m.GetName()] = m.GetEtcd() == "voter"
	}
	if slices.ContainsFunc(all, func(other faultTarget) bool { return votes[other.Name] != other.controller }) {
		return fmt.Errorf("the members that %s knows are %v", n, reply.GetMembers())
	}
	return nil
}

// expectNoKeptBackup fails the test if the controller has given up its data, which it keeps as a backup.
func (n faultTarget) expectNoKeptBackup(t *testing.T, patience time.Duration) {
	var reply *nodev1.ListBackupsResponse
	graphtest.Eventually(t, patience, func() (err error) {
		ctx, cancel := context.WithTimeout(t.Context(), faultTargetTimeout)
		defer cancel()
		reply, err = n.api.Recovery().ListBackups(ctx, &nodev1.ListBackupsRequest{})
		return err
	})
	for _, backup := range reply.GetBackups() {
		if backup.GetKept() != "" {
			t.Errorf("%s has given up its data: %v", n, backup)
		}
	}
}

func (n faultTarget) restarts(ctx context.Context, service string) (int32, error) {
	ctx, cancel := context.WithTimeout(ctx, faultTargetTimeout)
	defer cancel()
	reply, err := n.api.ListServices(ctx, &nodev1.ListServicesRequest{})
	if err != nil {
		return 0, fmt.Errorf("ask %s for its services: %w", n, err)
	}
	for _, s := range reply.GetServices() {
		if s.GetName() == service {
			return s.GetRestarts(), nil
		}
	}
	return 0, fmt.Errorf("%s has no service %s", n, service)
}
