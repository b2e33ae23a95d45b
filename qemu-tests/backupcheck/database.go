package backupcheck

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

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
      env: &env [{name: PGDATA, value: /data/postgres}, {name: POSTGRES_PASSWORD, value: unused}]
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
func (c Cluster) CheckDatabase(t *testing.T, load Load) {
	programs.Serve(t, c.Cluster, programs.PostgreSQL(t))
	c.startBank(t, load.Rate)
	c.Schedule(t, "keep: 1000, every: "+load.Every)
	var backups []bankBackup
	for i := range load.Backups {
		b := bankBackup{before: c.progressOfBank(t)}
		if i > 0 && b.before.transactions == backups[i-1].before.transactions {
			t.Fatalf("pgbench has stopped: %s", c.Shell(t, "bank", "cat /tmp/pgbench"))
		}
		if i%3 == 0 {
			b.from = []string{"--from", filepath.Join(t.TempDir(), "cluster.backup")}
			c.Run(t, "backup", b.from[1])
		} else {
			b.from = []string{"--from", c.Bucket.AwaitNew(t), "--s3", c.Bucket.File}
		}
		backups = append(backups, b)
	}
	t.Log("the program that counts:\n", c.Kubectl(t, "logs", "bank", "-c", "witness"))
	t.Log("the node:\n", c.Run(t, "logs", "volume-capture"))
	c.Schedule(t, "off: true")
	c.Kubectl(t, "delete", "pod", "bank")

	for i, b := range backups {
		t.Run(fmt.Sprint("Backup", i+1), func(t *testing.T) { c.checkBank(t, fmt.Sprint("copy-", i+1), b) })
	}
}

func (c Cluster) startBank(t *testing.T, rate int) {
	c.Claim(t, "bank-data", "256Mi", "")
	c.Claim(t, "bank-more", "8Mi", "")
	c.Apply(t, fmt.Sprintf(bankPod, "bank"))
	c.awaitDatabase(t, "bank")
	// Checkpoints are frequent, so that backups meet them.
	c.Shell(t, "bank", `psql -c "alter system set checkpoint_timeout = 30" -c "select pg_reload_conf()" &&
		pgbench --initialize --quiet`)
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
	return progress{number(t, c.Shell(t, "bank", balances)), c.witness(t, "bank", "latest")}
}

func (c Cluster) witness(t *testing.T, pod, command string) int {
	t.Helper()
	return number(t, c.Kubectl(t, "exec", pod, "-c", "witness", "--", "witness", command, "/data", "/more"))
}

func number(t *testing.T, text string) int {
	t.Helper()
	return rig.Must[int](t)(strconv.Atoi(strings.TrimSpace(text)))
}

// checkBank restores a backup as new claims, and runs a pod of that name on them.
func (c Cluster) checkBank(t *testing.T, name string, b bankBackup) {
	for _, claim := range []string{"-data", "-more"} {
		restore := []string{"volumes", "restore", "default/bank" + claim, "--as", "default/" + name + claim, "--yes"}
		c.Run(t, append(restore, b.from...)...)
	}
	c.Apply(t, fmt.Sprintf(bankPod, name))
	c.awaitDatabase(t, name)
	c.Shell(t, name, "pg_amcheck --install-missing --heapallindexed --parent-check postgres")
	sums := c.Shell(t, name, balances)
	if sums == "" {
		t.Fatal("the balances do not add up")
	}
	got := progress{number(t, sums), c.witness(t, name, "reached")}
	if got.transactions < b.before.transactions || got.count < b.before.count {
		t.Errorf("the backup has %+v, and the pod had come to %+v before it", got, b.before)
	}
	t.Logf("it has %+v", got)
	c.Kubectl(t, "delete", "pod", name, "--now")
}
