package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

// slotOf reads a version such as "37.1b": Kubernetes' minor version, the stored formats, and a letter.
func slotOf(version string) *nodev1.Slot {
	s := &nodev1.Slot{Version: version, Root: version, KubernetesVersion: "v1." + version}
	_, _ = fmt.Sscanf(version, "%d.%d", new(int), &s.Stored) // an empty slot has none
	return s
}

// fleetOf reads NAME=RUNNING or NAME=RUNNING<PREVIOUS. The name's initial says worker, controller or leader.
func fleetOf(text string) (f fleet) {
	for field := range strings.FieldsSeq(text) {
		name, versions, _ := strings.Cut(field, "=")
		running, previous, ran := strings.Cut(versions, "<")
		s := &nodev1.StatusResponse{
			Version: running,
			Slots:   &nodev1.Slots{Running: slotOf(running), Idle: slotOf(previous), IdleRanBefore: ran},
		}
		if name[0] != 'w' {
			s.Roles, s.Etcd = []string{config.Controller}, map[byte]string{'l': "leader"}[name[0]]
		}
		f = append(f, fleetMember{state.Node{Name: name}, s})
	}
	return f.ordered()
}

func TestWhichNodesChangeAndInWhatOrder(t *testing.T) {
	for _, c := range []struct{ nodes, to, only, want string }{
		{"w=37.1a l=37.1a c=37.1a", "38.1a", "", "[c l w]"},
		{"w=37.1a l=37.1a c=38.1a", "38.1a", "", "[l w]"},
		{"w=37.1a l=37.1a", "37.1b", "w", "[w]"},
		{"w=37.1a l=37.1a", "38.1a", "w", "l runs Kubernetes v1.37.1a, and must be updated first"},
		{"w=36.1a l=37.1a", "38.1a", "l", "w runs Kubernetes v1.36.1a, and must be updated first"},
		{"l=37.1a", "39.1a", "", "go through 1.38 first"},
		{"l=37.1a", "36.1a", "", "cannot be trusted to open"},
		{"l=37.1a", "37.0a", "", "37.0a cannot open what 37.1a has stored"},

		{"w=37.1b<37.1a l=37.1b<37.1a", "back", "", "[w l]"},
		{"c=37.1c<37.1b l=37.1b<37.1a w=37.1b", "back", "", "[c]"},
		{"l=37.1a", "back", "", "no node has an earlier version"},
		{"l=37.2b<37.1a", "back", "", "37.1a cannot open what 37.2b has stored"},
		{"l=38.1a<37.1a", "back", "", "cannot be trusted to open"},
	} {
		due, err := fleetOf(c.nodes).dueForRollback(c.only)
		if c.to != "back" {
			due, err = fleetOf(c.nodes).dueForUpdate(releaseOf(slotOf(c.to)), c.to, c.only)
		}
		var names []string
		for _, m := range due {
			names = append(names, m.node.Name)
		}
		if got := fmt.Sprint(
			names,
		); err != nil && !strings.Contains(err.Error(), c.want) ||
			err == nil && got != c.want {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
	}
}
