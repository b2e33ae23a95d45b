package backupcheck

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/qemu-tests/programs"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// bankPod runs PostgreSQL in one volume. Its other container has that volume and a second one.
const bankPod = `
apiVersion: v1
kind: Pod
metadata: {name: %[1]s}
spec:
  terminationGracePeriodSeconds: 1
  restartPolicy: Never
  securityContext: {runAsUser: 999}
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: %[1]s-data}}
    - {name: more, persistentVolumeClaim: {claimName: %[1]s-more}}
    - {name: socket, emptyDir: {}}
  containers:
    - name: postgres
      image: ` + rig.Registry + `/library/postgres:test
      env:
        - {name: PGDATA, value: /data/postgres}
        - {name: POSTGRES_PASSWORD, value: unused}
        - {name: POSTGRES_INITDB_ARGS, value: --wal-segsize=1}
      volumeMounts: &mounts
        - {name: data, mountPath: /data}
        - {name: more, mountPath: /more}
        - {name: socket, mountPath: /var/run/postgresql}
    - name: witness
      image: ` + rig.BusyboxImage + `
      command: [sleep, "99999"]
      volumeMounts: *mounts
`

// balances prints the number of transactions, but only if every table has seen the same ones.
const balances = `psql -At -c "select count(*) from pgbench_history having
	coalesce(sum(delta), 0) = all (
		select sum(abalance) from pgbench_accounts union all
		select sum(tbalance) from pgbench_tellers union all
		select sum(bbalance) from pgbench_branches)"`

// progress is how far the two writers of the pod have come.
type progress struct{ transactions, count int }

// A bankBackup says how to restore one, and what it must hold at least.
type bankBackup struct {
	from   []string
	before progress
}

// A Load suits the speed of the machine.
type Load struct {
	Backups int
	// Every is the interval of the scheduled backups.
	Every string
	// Rate is pgbench's, in transactions a second.
	Rate int
}

// CheckDatabase takes backups while pgbench runs, and a program writes through mmap. It then restores each.
// The first and every third go to a file. The others go to the bucket, and so are incremental.
//
// The database is made and examined on fast, since that takes long under emulation. It may be the same cluster.
func (c Cluster) CheckDatabase(t *testing.T, fast Cluster, load Load) {
	image := programs.PostgreSQL(t)
	programs.Serve(t, fast.Cluster, image)
	if fast.Home != c.Home {
		programs.Serve(t, c.Cluster, image)
	}
	c.restoreBank(t, "new", "bank", fast.makeBank(t))
	c.startLoad(t, load.Rate)
	var backups []bankBackup
	var access []string
	for i := range load.Backups {
		if i == 1 {
			c.Schedule(t, "keep: 1000, every: "+load.Every)
		}
		b := bankBackup{before: c.progressOfBank(t)}
		if i > 0 && b.before.transactions == backups[i-1].before.transactions {
			t.Fatalf("pgbench has stopped: %s", c.Shell(t, "bank", "cat /tmp/pgbench"))
		}
		if i%3 == 0 {
			b.from = c.backUpToFile(t)
			access = b.from[2:]
		} else {
			b.from = append([]string{"--from", c.Bucket.AwaitNew(t), "--s3", c.Bucket.File}, access...)
		}
		backups = append(backups, b)
	}
	t.Log("the node:\n", c.Run(t, "logs", "volume-capture"))
	if fast.Home != c.Home {
		c.Run(t, "vm", "cut", rig.Node)
	} else {
		c.Schedule(t, "off: true")
		c.Kubectl(t, "delete", "pod", "bank")
	}
	for i, b := range backups {
		t.Run(fmt.Sprint("Backup", i+1), func(t *testing.T) { fast.checkBank(t, fmt.Sprint("copy-", i+1), b) })
	}
}

// backUpToFile returns the flags that restore from it in any home: --from and its value, and then the others.
func (c Cluster) backUpToFile(t *testing.T) []string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "cluster.backup")
	said, err := c.Command(t.Context(), "backup", file).CombinedOutput()
	authority := regexp.MustCompile(`--authority (\w+)`).FindSubmatch(said)
	if err != nil || authority == nil {
		t.Fatalf("keelson backup: %v\n%s", err, said)
	}
	return []string{"--from", file, "--key", state.Home(c.Home).RecoveryFile(), "--authority", string(authority[1])}
}

// makeBank backs up a new database, in the claims of a pod "new".
func (c Cluster) makeBank(t *testing.T) (from []string) {
	c.Claim(t, "new-data", "256Mi", "")
	c.Claim(t, "new-more", "8Mi", "")
	c.Apply(t, fmt.Sprintf(bankPod, "new"))
	c.awaitDatabase(t, "new")
	// Checkpoints are frequent, so that backups meet them. Without the templates, there is half as much to copy.
	c.Shell(t, "new", `psql -v ON_ERROR_STOP=1 -c "update pg_database set datistemplate = false" `+
		`-c "drop database template0" -c "drop database template1" -c "alter system set checkpoint_timeout = 30" `+
		`-c "alter system set max_wal_size = 4" -c "select pg_reload_conf()" && `+
		`pgbench --initialize && psql -c checkpoint`)
	from = c.backUpToFile(t)
	c.Kubectl(t, "delete", "pod/new", "pvc/new-data", "pvc/new-more")
	return from
}

// restoreBank restores the claims of one pod as those of another, and runs that.
func (c Cluster) restoreBank(t *testing.T, old, name string, from []string) {
	for _, claim := range []string{"-data", "-more"} {
		restore := []string{"volumes", "restore", "default/" + old + claim, "--as", "default/" + name + claim, "--yes"}
		c.Run(t, append(restore, from...)...)
	}
	c.Apply(t, fmt.Sprintf(bankPod, name))
	c.awaitDatabase(t, name)
}

func (c Cluster) startLoad(t *testing.T, rate int) {
	c.Shell(t, "bank",
		fmt.Sprintf("pgbench --no-vacuum --client 4 --rate %d --time 99999 >/tmp/pgbench 2>&1 </dev/null &", rate))
	c.Kubectl(t, "exec", "bank", "-c", "witness", "--", "sh", "-c",
		"witness count /data /more >/proc/1/fd/1 2>&1 </dev/null & until test -s /more/ring; do sleep 1; done")
}

func (c Cluster) awaitDatabase(t *testing.T, pod string) {
	t.Helper()
	c.AwaitPods(t, pod)
	// A program that asked again and again would take the emulated CPU from the database.
	c.Await(t, "ready to accept connections", "kubectl", "logs", pod, "--tail", "20")
}

func (c Cluster) progressOfBank(t *testing.T) progress {
	t.Helper()
	var transactions, count string
	// Under this load, an emulated node may let a call time out.
	graphtest.Eventually(t, c.Patience, func() (err error) {
		if transactions, err = c.Try(t.Context(), "kubectl", "exec", "bank", "--", "sh", "-c", balances); err == nil {
			count, err = c.Try(t.Context(), witness("bank", "latest")...)
		}
		return err
	})
	return progress{number(t, transactions), number(t, count)}
}

func witness(pod, command string) []string {
	return []string{"kubectl", "exec", pod, "-c", "witness", "--", "witness", command, "/data", "/more"}
}

func number(t *testing.T, text string) int {
	t.Helper()
	return rig.Must[int](t)(strconv.Atoi(strings.TrimSpace(text)))
}

// checkBank restores a backup as new claims, and runs a pod of that name on them.
func (c Cluster) checkBank(t *testing.T, name string, b bankBackup) {
	c.restoreBank(t, "bank", name, b.from)
	c.Shell(t, name, "pg_amcheck --install-missing --heapallindexed --parent-check postgres")
	sums := c.Shell(t, name, balances)
	if sums == "" {
		t.Fatal("the balances do not add up")
	}
	got := progress{number(t, sums), number(t, c.Run(t, witness(name, "reached")...))}
	if got.transactions < b.before.transactions || got.count < b.before.count {
		t.Errorf("the backup has %+v, and the pod had come to %+v before it", got, b.before)
	}
	t.Logf("it has %+v", got)
	c.Kubectl(t, "delete", "pod", name, "--now")
}
