package namespaces

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
)

func TestLostQuorumIsRecoveredFrom(t *testing.T) {
	if !apart(t) {
		return
	}
	c := grown(t)
	c.KeepSecret(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "NotWhileAMajorityWorks", Run: func(t *testing.T) {
			c.partition(t, c.nodes["b"])
			c.Await(t, "no quorum", "--node", "b", "status")
			c.Refuses(t, "the quorum is not lost", "--node", "b", "recover", "quorum", "--yes")
			awaitConfigMap(t, c.CLI, "", "unseen")
		}},
		{Name: "TheSurvivorGoesOn", Run: func(t *testing.T) {
			c.nodes["a"].Off(t)
			c.nodes["c"].Off(t)
			c.partition(t)
			said, err := c.Command(t.Context(), "recover", "quorum", "--yes").CombinedOutput()
			if err != nil || !strings.Contains(string(said), "Any later write is lost") {
				t.Fatalf("%v: %s", err, said)
			}
			c.expectVoters(t, "b")
			c.HasSecret(t)
			c.Refuses(t, "not found", "kubectl", "get", "configmap", "unseen")
			c.Run(t, "kubectl", "create", "configmap", "afterwards")
			c.AwaitNodeReady(t, "w")
		}},
		{Name: "TheOldMajorityGivesWay", Run: func(t *testing.T) {
			c.nodes["a"].On(t)
			c.nodes["c"].On(t)
			c.awaitWhole(t)
			for _, name := range []string{"a", "c"} {
				c.Run(t, "--node", name, "kubectl", "get", "configmap", "afterwards")
				c.Refuses(t, "not found", "--node", name, "kubectl", "get", "configmap", "unseen")
			}
		}},
	})
}

func TestLongOneOfTwoIsDamaged(t *testing.T) {
	if !apart(t) {
		return
	}
	c := newCluster(t)
	a := c.nodes["a"]
	c.KeepSecret(t)
	c.seed(t, "w", "worker")
	c.AwaitAllReady(t, 2)
	clitest.InTurn(t, []clitest.Step{
		{Name: "WatchersListAgainAfterARollbackOfTheOnlyOne", Run: func(t *testing.T) {
			a.Off(t)
			rollBack := snapshotDisk(t, a)
			a.On(t)
			c.AwaitAllReady(t, 2)
			c.Run(t, "tokens", "create")
			seen := c.Run(t, "kubectl", "create", "configmap", "later", "-o", "jsonpath={.metadata.resourceVersion}")
			a.Off(t)
			rollBack(t)
			a.On(t)
			c.Await(t, "has gone back to an earlier state", "--node", "w", "logs", "follower")
			c.AwaitService(t, "consensus", func(s clitest.Service) bool { return s.State == "running" })
			c.Run(t, "recover", "quorum", "--yes")
			c.AwaitAllReady(t, 2)
			awaitExpired(t, ledger.NewClient(c.Credential(t), requestTimeout, c.nodes["w"].dialAlias), seen)
		}},
		{Name: "TheOtherGoesOnAndItIsRebuilt", Run: func(t *testing.T) {
			c.seed(t, "b", "controller")
			c.AwaitAllReady(t, 3)
			c.introduce(t, "b")
			a.Off(t)
			scribble(t, a)
			a.On(t)
			c.Await(t, `if the others have no quorum, run "keelson recover quorum"`, "status")
			// b learns of the damage only once it has connected to a again.
			graphtest.Eventually(t, patience, func() error {
				_, err := c.Try(t.Context(), "recover", "quorum")
				if err != nil && strings.Contains(err.Error(), "the quorum is not lost") {
					return err
				}
				return nil
			})
			c.Refuses(t, "has b go on as the only member of etcd; pass --yes", "recover", "quorum")
			c.Run(t, "recover", "quorum", "--yes")
			c.AwaitAllReady(t, 3)
			c.AwaitOutput(t, clitest.KeptPassword, clitest.ReadSecret("--node", "a")...)
			c.expectVoters(t, "a b")
		}},
	})
}
