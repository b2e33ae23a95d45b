package etcd_test

import (
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
)

func TestAMessageThatFailsAfterAMemberIsBackDoesNotStopJoins(t *testing.T) {
	cluster := etcdtest.New(t)
	a, b := cluster.Member("a"), cluster.Member("b")
	a.Start()
	client := a.Dial()
	added, err := client.MemberAddAsLearner(t.Context(), []string{cluster.PeerURL("b")})
	if err != nil {
		t.Fatal(err)
	}
	b.Start("a", "b")
	graphtest.Eventually(t, time.Minute, func() error {
		_, err := client.MemberPromote(t.Context(), added.Member.ID)
		return err
	})

	b.Stop()
	fail := b.HoldMessage()
	b.Start("a", "b")
	b.Dial()
	time.Sleep(time.Second) // for the last of their four streams to open
	fail()

	graphtest.Eventually(t, 30*time.Second, func() error {
		_, err := client.MemberAddAsLearner(t.Context(), []string{cluster.PeerURL("c")})
		return err
	})
}
