package namespaces

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// configure applies the usual configuration with more lines.
func (c *cluster) configure(t *testing.T, lines string) {
	t.Helper()
	apply(t, c.CLI, string(must[[]byte](t)(os.ReadFile("testdata/cluster.yaml")))+lines, "--yes")
}

// restoreOn runs a restore, which must reboot the node.
func restoreOn(t *testing.T, cli clitest.CLI, n node, args ...string) {
	t.Helper()
	before := n.Inside().Init()
	cli.Run(t, append([]string{"restore", "--yes"}, args...)...)
	if n.Inside().Init() == before {
		t.Error("the node has not rebooted")
	}
}

// awaitExpired waits until a watch from a resource version is told to list again.
func awaitExpired(t *testing.T, api *ledger.Client, version string) {
	t.Helper()
	awaitCall(t, api, ledger.Objects+"?watch=1&timeoutSeconds=1&resourceVersion="+version, `"code":410`)
}

// awaitCall repeats a GET until its answer, or its error, holds want.
func awaitCall(t *testing.T, api *ledger.Client, path, want string) {
	t.Helper()
	graphtest.Eventually(t, patience, func() error {
		body, err := api.Call(t.Context(), http.MethodGet, path, "")
		if !strings.Contains(fmt.Sprint(string(body), err), want) {
			return fmt.Errorf("%s has no %q: %.300s, %w", path, want, body, err)
		}
		return nil
	})
}

func TestAClusterIsRestoredOnANewMachine(t *testing.T) {
	if !apart(t) {
		return
	}
	c, file := newCluster(t), filepath.Join(t.TempDir(), "cluster.backup")
	c.seed(t, "w", "worker")
	c.KeepSecret(t)
	c.AwaitAllReady(t, 2)
	c.Run(t, "backup", file)
	later := c.Run(t, "kubectl", "create", "configmap", "later", "-o", "jsonpath={.metadata.resourceVersion}")
	credential, old := c.Credential(t), c.nodes["a"]
	fresh, code := c.blank(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "WhatIsNotWholeOrNotOursChangesNothing", Run: func(t *testing.T) {
			c.refusesBadBackups(t, file, fresh, code)
		}},
		{Name: "ALivingClusterIsNotTakenOver", Run: func(t *testing.T) {
			c.Refuses(t, "controller a still runs", "restore", file, fresh.api, code, "--yes")
			c.Run(t, "kubectl", "get", "configmap", "later")
		}},
		{Name: "ItComesBackWithItsWorker", Run: func(t *testing.T) {
			old.Off(t)
			restoreOn(t, c.CLI, fresh, file, fresh.api, code)
			c.nodes["a"] = fresh
			c.introduce(t, "a")
			c.AwaitAllReady(t, 2)
			c.HasSecret(t)
			if kept := c.keptOn(t, "a"); len(kept) > 0 {
				t.Errorf("the cluster that was bootstrapped only for the restore was kept: %v", kept)
			}
			c.Refuses(t, "not found", "kubectl", "get", "configmap", "later")
			for name, dial := range map[string]func(context.Context) (net.Conn, error){
				virtualIP:          c.dialer(virtualIP),
				"api.keelson.test": c.nodes["w"].dialAlias,
			} {
				credential.ServerName = name
				api := ledger.NewClient(credential, requestTimeout, dial)
				awaitCall(t, api, "/api/v1/namespaces/default/secrets/kept", clitest.KeptPassword)
				awaitExpired(t, api, later)
			}
		}},
		{Name: "TheOldControllerGivesWay", Run: func(t *testing.T) {
			old.On(t)
			old.AwaitConsole(t, "no longer accepts this node")
			c.awaitKeptBackup(t, "unseated", "--at", old.api)
			c.seed(t, "b", "controller")
			c.AwaitAllReady(t, 3)
			c.expectVoters(t, "a b")
		}},
	})
}

func (c *cluster) refusesBadBackups(t *testing.T, file string, fresh node, code string) {
	whole, stranger := must[[]byte](t)(os.ReadFile(file)), newCLI(t)
	if bytes.Contains(whole, []byte("kube-system")) {
		t.Error("the backup is not encrypted")
	}
	refuses := func(cli clitest.CLI, want, file string, flags ...string) {
		t.Helper()
		cli.Refuses(t, want, append([]string{"restore", file, fresh.api, code, "--yes"}, flags...)...)
	}
	stranger.Run(t, "init")
	refuses(c.CLI, "truncated or has been altered", rig.File(t, "short", string(whole[:len(whole)-1000])))
	altered := strings.Replace(string(whole), `"node":"a"`, `"node":"b"`, 1)
	refuses(c.CLI, "truncated or has been altered", rig.File(t, "altered", altered))
	refuses(c.CLI, "not a Keelson backup", "testdata/cluster.yaml")
	refuses(c.CLI, "another recovery key", file, "--key", state.Home(stranger.Home).RecoveryFile())
	refuses(stranger, "a CA that this home has never known", file, "--key", state.Home(c.Home).RecoveryFile())
	c.Refuses(t, "pass --yes", "restore", file, fresh.api, code)
	if console := fresh.ConsoleText(); strings.Contains(console, "identity is running") {
		t.Errorf("the machine was changed:\n%s", console)
	}
}

type backupRow struct{ Name, Place, Kept string }

// awaitBackup returns one that has been taken since the call.
func (c *cluster) awaitBackup(t *testing.T, flags ...string) (name string) {
	t.Helper()
	list := append([]string{"backups", "list"}, flags...)
	for range 2 { // the first new one may have been under way
		before := clitest.Rows[backupRow](t, c.CLI, list...)
		now := clitest.AwaitRows(t, c.CLI, func(now []backupRow) bool {
			isLast := func(row backupRow) bool { return row.Name == now[len(now)-1].Name } // or a copy of it
			return len(now) > 0 && !slices.ContainsFunc(before, isLast)
		}, list...)
		name = now[len(now)-1].Name
	}
	return name
}

// s3Port is the port of the rack's gateway that leads to the bucket.
const s3Port = 8333

// offerS3 has the nodes reach a bucket at the gateway.
func (c *cluster) offerS3(t *testing.T) rig.S3 {
	s3 := rig.NewS3(t)
	go rig.Forward(t.Context(), c.Listen(t, s3Port), s3.Dial)
	return s3
}

func TestLongScheduledBackups(t *testing.T) {
	rig.S3Programs(t)
	if !apart(t) {
		return
	}
	c, file := newCluster(t), filepath.Join(t.TempDir(), "cluster.backup")
	s3 := c.offerS3(t)
	c.seed(t, "w", "worker")
	c.KeepSecret(t)
	c.AwaitAllReady(t, 2)
	schedule := func(t *testing.T, secret string) {
		bucket := s3.Field(fmt.Sprint("s3.keelson.test:", s3Port), secret)
		c.configure(t, "backups: {every: 10s, keep: 2, "+bucket+"}\n")
	}
	clitest.InTurn(t, []clitest.Step{
		{Name: "AFailureIsAWarning", Run: func(t *testing.T) {
			schedule(t, "a-wrong-secret")
			clitest.AwaitRow(t, c.CLI, func(s clitest.Status) bool {
				return s.Warns("backups are failing: write to the bucket backups")
			}, "status")
			c.Shows(t, "\nkeelson_backup_upload_failing 1\n", "metrics")
			c.AwaitAllReady(t, 2)
		}},
		{Name: "AKeyThatMayOnlyWriteUploads", Run: func(t *testing.T) {
			bucket := s3.WriterField(fmt.Sprint("s3.keelson.test:", s3Port))
			c.configure(t, "backups: {every: 10s, keep: 2, "+bucket+"}\n")
			c.awaitBackup(t, "--s3", s3.Config(t))
			c.Await(t, "old backups stay in the bucket", "logs", "volume-backups")
			c.Shows(t, "\nkeelson_backup_upload_failing 0\n", "metrics")
		}},
		{Name: "OldOnesAreDeleted", Run: func(t *testing.T) {
			schedule(t, rig.S3Secret)
			c.awaitBackup(t, "--s3", s3.Config(t))
			c.awaitBackup(t, "--s3", s3.Config(t))
			for _, flags := range [][]string{{"--node", "a"}, {"--s3", s3.Config(t)}} {
				list := append([]string{"backups", "list"}, flags...)
				clitest.AwaitRows(t, c.CLI, func(all []backupRow) bool { return len(all) == 2 }, list...)
			}
			c.Shows(t, "\nkeelson_backup_timestamp_seconds ", "metrics")
			shown := c.Run(t, "config", "get") + c.Run(t, "status")
			if strings.Contains(shown, rig.S3Secret) || strings.Contains(shown, "failing") {
				t.Errorf("this has the secret, or an old warning:\n%s", shown)
			}
		}},
		{Name: "ALoneControllerNoticesAChangedValue", Run: func(t *testing.T) {
			c.Run(t, "kubectl", "create", "configmap", "ballot", "--from-literal=vote=all-in-favour")
			good, a := c.awaitBackup(t), c.nodes["a"]
			a.Off(t)
			replace(t, database(a), "all-in-favour", "all-against!!")
			a.On(t)
			c.Await(t, `"/registry/configmaps/default/ballot" has changed on the disk`, "--node", "a", "status")
			c.Refuses(t, "has changed on the disk", "--node", "a", "backup", file)
			c.Shows(t, good, "--node", "a", "backups", "list")
			awaitSuccess(t, c.CLI, "kubectl", "delete", "configmap", "ballot")
			c.awaitBackup(t)
		}},
		{Name: "ALoneControllerNamesItsNewest", Run: func(t *testing.T) {
			a := c.nodes["a"]
			a.Off(t)
			damaged := scribble(t, a)
			a.On(t)
			c.Await(t, "left as it is, and the newest backup is ", "--node", "a", "status")
			status := c.Run(t, "--node", "a", "status")
			name := regexp.MustCompile(`newest backup is (\S+\.backup)`).FindStringSubmatch(status)[1]
			left := must[[]byte](t)(os.ReadFile(database(a)))
			if s := c.Services(t)["consensus"]; s.Restarts != 0 || !bytes.Equal(damaged, left) {
				t.Errorf("etcd should stop and leave its data, and is %+v", s)
			}
			c.Refuses(t, "data is damaged", "recover", "quorum", "--yes")
			c.Run(t, "backups", "fetch", name, "--to", file)
			restoreOn(t, c.CLI, a, file)
			c.AwaitAllReady(t, 2)
			c.HasSecret(t)
			c.Refuses(t, "cannot be restored", "restore", c.keptOn(t, "a")["restore-raw"], "--yes")
			c.awaitBackup(t)
			c.Shows(t, name, "backups", "list")
		}},
		{Name: "TheBucketAndTheRecoveryKeyAreEnough", Run: func(t *testing.T) {
			name := c.awaitBackup(t, "--s3", s3.Config(t))
			c.nodes["a"].Off(t)
			key := state.Home(c.Home).RecoveryFile()
			c.CLI = newCLI(t)
			before := clitest.Rows[backupRow](t, c.CLI, "backups", "list", "--s3", s3.Config(t))
			c.Run(t, "backups", "fetch", name, "--s3", s3.Config(t), "--to", file)
			_, refusal := c.Try(t.Context(), "restore", file, "--key", key)
			fresh, code := c.blank(t)
			ca := regexp.MustCompile(`--authority (\w+)`).FindStringSubmatch(refusal.Error())[1]
			restoreOn(t, c.CLI, fresh, name, fresh.api, code,
				"--s3", s3.Config(t), "--key", key, "--name", "new", "--authority", ca)
			c.nodes["new"] = fresh
			c.introduce(t, "new")
			c.Run(t, "nodes", "remove", "a", "--yes")
			c.AwaitAllReady(t, 2)
			c.HasSecret(t)
			c.awaitBackup(t, "--s3", s3.Config(t))
			for _, earlier := range before {
				c.Shows(t, earlier.Name, "backups", "list", "--s3", s3.Config(t))
			}
			c.Run(t, "backups", "delete", name, "--s3", s3.Config(t), "--yes")
			c.Refuses(t, "there is no backup", "backups", "delete", name, "--s3", s3.Config(t), "--yes")
		}},
	})
}
