package namespaces

import (
	"os"
	"regexp"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/qemu-tests/backupcheck"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func withBucket(t testing.TB, flags ...string) backupcheck.Cluster {
	t.Helper()
	c := rig.New(t, localcluster.Namespaces)
	c.Run(t, c.Up(flags...)...)
	return backupcheck.Prepare(t, c)
}

func TestLongTenBackupsOfABusyDatabase(t *testing.T) {
	t.Parallel()
	c := withBucket(t)
	c.CheckDatabase(t, c, backupcheck.Load{Backups: 10, Every: "10s", Rate: 200})
}

func TestLongBackupsOutlastPowerCuts(t *testing.T) {
	t.Parallel()
	c := withBucket(t)
	cut := func(t *testing.T) {
		if err := c.Machine(t).Cut(); err != nil {
			t.Fatal(err)
		}
	}
	backupcheck.Cuts{Cluster: c, Cut: cut, Every: "10s", Rounds: 3}.Check(t)
}

func TestLongADeletedClusterComesBackWithItsData(t *testing.T) {
	t.Parallel()
	old := withBucket(t, "--workers", "2")
	files := map[string]string{}
	for claim, node := range map[string]string{"first": rig.Node, "second": "worker-1", "third": "worker-2"} {
		files[claim] = old.FillVolume(t, claim, node, 20)
		old.AwaitJSONPath(t, node, "{.spec.nodeName}", "pod", claim+"-0")
	}
	old.KeepSecret(t)
	old.Schedule(t, "every: 10s")
	old.Bucket.AwaitNew(t)

	// The backup that is restored builds on an earlier one.
	for claim := range files {
		old.Shell(t, claim+"-0", "cd /data && echo more >>large && mv small/4 moved && rm small/5/5")
		files[claim] = old.Files(t, claim)
	}
	name := old.Bucket.AwaitNew(t)
	key := rig.File(t, "recovery.json", string(must[[]byte](t)(os.ReadFile(state.Home(old.Home).RecoveryFile()))))
	old.Run(t, "down", "--delete", "--yes")

	c := backupcheck.Cluster{Cluster: rig.New(t, localcluster.Namespaces)}
	restore := []string{"restore", name, "--s3", old.Bucket.File, "--key", key, "--driver", "namespaces", "--yes"}
	_, refusal := c.Try(t.Context(), restore...)
	ca := regexp.MustCompile(`--authority (\w+)`).FindStringSubmatch(refusal.Error())[1]
	clitest.Mentions(t, c.Run(t, append(restore, "--authority", ca)...),
		"default/first", "default/second", "default/third", "worker-1", "worker-2")
	c.HasSecret(t)
	c.ImportWitness(t, "--node", rig.Node) // A backup holds no images.
	for claim, want := range files {
		c.CheckFiles(t, claim, want)
	}
}
