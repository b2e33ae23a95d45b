package state_test

import (
	"fmt"
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

func TestAHomeLearnsWhereControllersAre(t *testing.T) {
	c := &state.Cluster{Nodes: []state.Node{
		state.Node{Name: "source"}.At("203.0.113.1"),
		state.Node{Name: "moved"}.At("192.0.2.2"),
		state.Node{Name: "named"}.At("named.example"),
		state.Node{Name: "forwarded"}.At("127.0.0.1"),
	}}
	var members []*nodev1.Member
	for i, name := range []string{"source", "moved", "named", "forwarded", "new"} {
		members = append(members, &nodev1.Member{Name: name, Address: fmt.Sprint("192.0.2.", 10+i), Etcd: "voter"})
	}
	members = append(members, &nodev1.Member{Name: "worker", Address: "192.0.2.99"})
	if !c.Learn("source", members) || c.Learn("source", members) {
		t.Error("it should change once")
	}
	var got string
	for _, n := range c.Nodes {
		got += n.NodeAPI + " "
	}
	if got != "203.0.113.1:7443 192.0.2.11:7443 named.example:7443 127.0.0.1:7443 192.0.2.14:7443 " {
		t.Error(got)
	}
}

func TestAHomeRemembersTheWorkersThatGetCopiesOfBackups(t *testing.T) {
	c := &state.Cluster{}
	controller := &nodev1.Member{Name: "a", Address: "192.0.2.1", Etcd: "voter"}
	members := []*nodev1.Member{controller}
	for i := 20; i > 10; i-- {
		members = append(members, &nodev1.Member{Name: fmt.Sprint("w", i), Address: fmt.Sprint("192.0.2.", i)})
	}
	c.Learn("a", members)
	c.Learn("a", members[:1])
	if len(c.Nodes) != 1 || len(c.Workers) != 8 || c.Workers[0] != (state.Node{Name: "w11"}).At("192.0.2.11") {
		t.Errorf("it knows %+v", c)
	}
}
