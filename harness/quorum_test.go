package harness_test

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

func TestLostQuorumIsRecoveredFrom(t *testing.T) {
	c := grown(t)
	c.KeepSecret(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "NotWhileAMajorityWorks", Run: func(t *testing.T) {
			c.network.Partition(c.nodes["b"].Host())
			c.Await(t, "no quorum", "--node", "b", "status")
			c.Refuses(t, "the quorum is not lost", "--node", "b", "recover", "quorum", "--yes")
			c.Await(t, "created", "kubectl", "create", "configmap", "unseen")
		}},
		{Name: "TheSurvivorGoesOn", Run: func(t *testing.T) {
			c.nodes["a"].Cut()
			c.nodes["c"].Cut()
			c.network.Partition()
			if said, err := c.Command(t.Context(), "recover", "quorum", "--yes").CombinedOutput(); err != nil || !strings.Contains(string(said), "Any later write is lost") {
				t.Fatalf("%v: %s", err, said)
			}
			c.expectVoters(t, "b")
			c.HasSecret(t)
			c.Refuses(t, "not found", "kubectl", "get", "configmap", "unseen")
			c.Run(t, "kubectl", "create", "configmap", "afterwards")
			c.Await(t, `"state": "ready"`, "--node", "w", "status", "-o", "json")
		}},
		{Name: "TheOldMajorityGivesWay", Run: func(t *testing.T) {
			c.nodes["a"].Start()
			c.nodes["c"].Start()
			c.awaitWhole(t)
			for _, name := range []string{"a", "c"} {
				c.Run(t, "--node", name, "kubectl", "get", "configmap", "afterwards")
				c.Refuses(t, "not found", "--node", name, "kubectl", "get", "configmap", "unseen")
			}
		}},
		{Name: "AShortRunOfFaults", Run: func(t *testing.T) { c.suite(t, "host-short", 4, 1).Hold(t) }},
	})
}

func TestLongOneOfTwoIsDamaged(t *testing.T) {
	c := newCluster(t)
	a := c.nodes["a"]
	c.KeepSecret(t)
	c.seed(t, "w", "worker")
	c.AwaitAllReady(t, 2)
	clitest.InTurn(t, []clitest.Step{
		{Name: "WatchersListAgainAfterARollbackOfTheOnlyOne", Run: func(t *testing.T) {
			a.Cut()
			rollBack := snapshotDisk(t, a)
			a.Start()
			c.AwaitAllReady(t, 2)
			c.Run(t, "tokens", "create")
			seen := c.Run(t, "kubectl", "create", "configmap", "later", "-o", "jsonpath={.metadata.resourceVersion}")
			a.Cut()
			rollBack(t)
			a.Start()
			c.Await(t, "has gone back to an earlier state", "--node", "w", "logs", "follower")
			c.AwaitService(t, "consensus", func(s clitest.Service) bool { return s.State == "running" })
			c.Run(t, "recover", "quorum", "--yes")
			c.AwaitAllReady(t, 2)
			awaitCall(t, ledger.NewClient(c.Credential(t), 10*requestTimeout, c.nodes["w"].DialAlias), ledger.Objects+"?watch=1&timeoutSeconds=1&resourceVersion="+seen, `"code":410`)
		}},
		{Name: "TheOtherGoesOnAndItIsRebuilt", Run: func(t *testing.T) {
			c.seed(t, "b", "controller")
			c.AwaitAllReady(t, 3)
			c.introduce(t, "b")
			a.Cut()
			scribble(t, a)
			a.Start()
			c.Await(t, `if the others have no quorum, run "keelson recover quorum"`, "status")
			// b learns of the damage only once it has connected to a again.
			graphtest.Eventually(t, patience, func() error {
				if _, err := c.Try(t.Context(), "recover", "quorum"); err != nil && strings.Contains(err.Error(), "the quorum is not lost") {
					return err
				}
				return nil
			})
			c.Refuses(t, "has b go on as the only member of etcd; pass --yes", "recover", "quorum")
			c.Run(t, "recover", "quorum", "--yes")
			c.AwaitAllReady(t, 3)
			c.Await(t, clitest.KeptPassword, clitest.ReadSecret("--node", "a")...)
			c.expectVoters(t, "a b")
		}},
	})
}
