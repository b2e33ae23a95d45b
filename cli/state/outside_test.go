package state_test

import (
	"fmt"
	"net/netip"
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

func TestAnAddressIsInsideOnlyOnTheNodesOwnNetwork(t *testing.T) {
	for _, c := range []struct {
		at, external string
		want         state.Reach
	}{
		{"10.0.0.5", "203.0.113.1", state.Inside},
		{"10.0.0.200", "", state.Inside}, // a virtual IP
		{"2001:db8::1", "", state.Inside},
		{"203.0.113.1", "203.0.113.1", state.External},
		{"203.0.113.9", "203.0.113.1", state.Translated},
		{"203.0.113.9", "", state.Translated},
		{"2001:db8::1", "203.0.113.1", state.Translated},
	} {
		status := &nodev1.StatusResponse{Addresses: []string{"10.0.0.5/24"}, ExternalAddress: c.external}
		if got := state.ReachAt(netip.MustParseAddr(c.at), status); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func reached(name, host string, reach state.Reach) state.Node {
	node := state.Node{Name: name}.At(host)
	node.Reach = reach
	return node
}

func TestAHomeKeepsExternalAddressesAndLearnsNoOthersFromOutside(t *testing.T) {
	c := &state.Cluster{Endpoint: state.Node{}.At("lb.example"), Nodes: []state.Node{
		reached("moved", "198.51.100.1", state.External),
		reached("chosen", "198.51.100.2", state.Translated),
		reached("first", "lb.example", state.Translated),
	}}
	var members []*nodev1.Member
	for i, name := range []string{"moved", "chosen", "first", "new", "private"} {
		m := &nodev1.Member{Name: name, Etcd: "voter", Address: fmt.Sprint("10.0.0.", i+1)}
		if name != "private" {
			m.ExternalAddress = fmt.Sprint("203.0.113.", i+1)
		}
		members = append(members, m)
	}
	if !c.LearnOutside(members) || c.LearnOutside(members) {
		t.Error("it should change once")
	}
	if c.Learn("private", members[:4]) {
		t.Error("a list from inside has replaced an external address")
	}
	var got string
	for _, n := range c.Entrances() {
		got += n.NodeAPI + " "
	}
	if got != "203.0.113.1:7443 198.51.100.2:7443 lb.example:7443 203.0.113.3:7443 203.0.113.4:7443 " {
		t.Error(got)
	}
}

func TestAHomeTakesTheEndpointFromAWorkingControllerOfItsOwnEpoch(t *testing.T) {
	node := reached("a", "203.0.113.1", state.Inside)
	c := &state.Cluster{Nodes: []state.Node{node}}
	for i, step := range []struct {
		status *nodev1.StatusResponse
		want   string
	}{
		{&nodev1.StatusResponse{Name: "a", Endpoint: "stale.example"}, ""},
		{&nodev1.StatusResponse{Serving: true, Endpoint: "lb.example", RecoveryEpoch: 2}, "lb.example:7443"},
		{&nodev1.StatusResponse{Serving: true, Endpoint: "old.example", RecoveryEpoch: 1}, "lb.example:7443"},
		{&nodev1.StatusResponse{Serving: true, RecoveryEpoch: 2}, ""},
	} {
		c.NoteAnswer(node, state.Translated, step.status)
		if got := c.Shared().Endpoint.NodeAPI; got != step.want {
			t.Errorf("after step %d the endpoint is %q", i, got)
		}
	}
	if got := c.Node("a").Reach; got != state.Translated {
		t.Errorf("the address of a is %q", got)
	}
}
