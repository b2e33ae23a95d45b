package harness_test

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

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/cmd/keelson/home"
	"github.com/keelson-os/keelson/localcluster/lan"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

// configure applies the usual configuration with more lines.
func (c *cluster) configure(t *testing.T, lines string) {
	t.Helper()
	c.With(string(must[[]byte](t)(os.ReadFile("testdata/cluster.yaml")))+lines).Run(t, "config", "apply", "-", "--yes")
}

// restoreOn runs a restore, and turns the node on again when that has rebooted it.
func restoreOn(t *testing.T, cli clitest.CLI, n node, args ...string) {
	t.Helper()
	result, off := make(chan error, 1), make(chan struct{})
	go func() {
		_, err := cli.Try(t.Context(), append([]string{"restore", "--yes"}, args...)...)
		result <- err
	}()
	go func() { n.AwaitOff(); close(off) }()
	select {
	case err := <-result:
		t.Fatalf("the node has not rebooted: %v", err)
	case <-off:
	}
	n.Start()
	if err := <-result; err != nil {
		t.Fatal(err)
	}
}

// awaitCall repeats a GET until its answer, or its error, holds want.
func awaitCall(t *testing.T, api *ledger.Client, path, want string) {
	t.Helper()
	graphtest.Eventually(t, patience, func() error {
		if body, err := api.Call(t.Context(), http.MethodGet, path, ""); !strings.Contains(fmt.Sprint(string(body), err), want) {
			return fmt.Errorf("%s has no %q: %.300s, %w", path, want, body, err)
		}
		return nil
	})
}

func TestAClusterIsRestoredOnANewMachine(t *testing.T) {
	c, file := newCluster(t), filepath.Join(t.TempDir(), "cluster.backup")
	c.seed(t, "w", "worker")
	c.KeepSecret(t)
	c.AwaitAllReady(t, 2)
	c.Run(t, "backup", file)
	later := c.Run(t, "kubectl", "create", "configmap", "later", "-o", "jsonpath={.metadata.resourceVersion}")
	credential, old := c.Credential(t), c.nodes["a"]
	fresh, code := c.blank(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "WhatIsNotWholeOrNotOursChangesNothing", Run: func(t *testing.T) { c.refusesBadBackups(t, file, fresh, code) }},
		{Name: "ALivingClusterIsNotTakenOver", Run: func(t *testing.T) {
			c.Refuses(t, "controller a still runs", "restore", file, fresh.api, code, "--yes")
			c.Run(t, "kubectl", "get", "configmap", "later")
		}},
		{Name: "ItComesBackWithItsWorker", Run: func(t *testing.T) {
			old.Cut()
			restoreOn(t, c.CLI, fresh, file, fresh.api, code)
			c.nodes["a"] = fresh
			c.introduce(t, "a")
			c.AwaitAllReady(t, 2)
			c.HasSecret(t)
			if kept := c.keptOn(t, "a"); len(kept) > 0 {
				t.Errorf("the cluster that was founded only for the restore was kept: %v", kept)
			}
			c.Refuses(t, "not found", "kubectl", "get", "configmap", "later")
			for name, dial := range map[string]func(context.Context) (net.Conn, error){virtualIP: c.dialer(virtualIP), "api.keelson.test": c.nodes["w"].DialAlias} {
				credential.ServerName = name
				api := ledger.NewClient(credential, 10*requestTimeout, dial)
				awaitCall(t, api, "/api/v1/namespaces/default/secrets/kept", "c3dvcmRmaXNo")
				awaitCall(t, api, ledger.Objects+"?watch=1&timeoutSeconds=1&resourceVersion="+later, `"code":410`)
			}
		}},
		{Name: "TheOldControllerGivesWay", Run: func(t *testing.T) {
			old.Start()
			old.awaitConsole(t, "no longer accepts this node")
			c.Await(t, "unseated", "backups", "list", "--at", old.api)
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
	refuses(c.CLI, "truncated or has been altered", rig.File(t, "altered", strings.Replace(string(whole), `"node":"a"`, `"node":"b"`, 1)))
	refuses(c.CLI, "not a Keelson backup", "testdata/cluster.yaml")
	refuses(c.CLI, "another recovery key", file, "--key", home.Home(stranger.Home).RecoveryFile())
	refuses(stranger, "an authority that this home has never known", file, "--key", home.Home(c.Home).RecoveryFile())
	c.Refuses(t, "pass --yes", "restore", file, fresh.api, code)
	if console := fresh.Console(); strings.Contains(console, "identity is running") {
		t.Errorf("the machine was changed:\n%s", console)
	}
}

type backupRow struct{ Name, Place, Kept string }

// awaitBackup returns one that has been taken since the call.
func (c *cluster) awaitBackup(t *testing.T, flags ...string) (name string) {
	t.Helper()
	for range 2 { // the first new one may have been under way
		before := clitest.Rows[backupRow](t, c.CLI, append([]string{"backups", "list"}, flags...)...)
		graphtest.Eventually(t, patience, func() error {
			now := clitest.Rows[backupRow](t, c.CLI, append([]string{"backups", "list"}, flags...)...)
			if len(now) == 0 || slices.Contains(before, now[len(now)-1]) {
				return fmt.Errorf("there is no new backup: %v", now)
			}
			name = now[len(now)-1].Name
			return nil
		})
	}
	return name
}

func TestLongScheduledBackups(t *testing.T) {
	s3, file := rig.NewS3(t), filepath.Join(t.TempDir(), "cluster.backup")
	c := newClusterOn(t, lan.Config{Service: func(ctx context.Context, _ uint16) (net.Conn, error) { return s3.Dial(ctx) }})
	c.seed(t, "w", "worker")
	c.KeepSecret(t)
	c.AwaitAllReady(t, 2)
	schedule := func(t *testing.T, secret string) {
		c.configure(t, "backups: {every: 10s, keep: 2, "+s3.Field("s3.keelson.test:8333", secret)+"}\n")
	}
	clitest.InTurn(t, []clitest.Step{
		{Name: "AFailureIsAWarning", Run: func(t *testing.T) {
			schedule(t, "a-wrong-secret")
			c.Await(t, "backups are failing: list the bucket backups", "status")
			c.AwaitAllReady(t, 2)
		}},
		{Name: "OldOnesAreDeleted", Run: func(t *testing.T) {
			schedule(t, rig.S3Secret)
			c.awaitBackup(t, "--s3", s3.Config(t))
			c.awaitBackup(t, "--s3", s3.Config(t))
			for _, flags := range [][]string{nil, {"--s3", s3.Config(t)}} {
				graphtest.Eventually(t, patience, func() error {
					if all := clitest.Rows[backupRow](t, c.CLI, append([]string{"backups", "list"}, flags...)...); len(all) != 2 {
						return fmt.Errorf("there are %v", all)
					}
					return nil
				})
			}
			c.Shows(t, "\nkeelson_backup_timestamp_seconds ", "metrics")
			if shown := c.Run(t, "config", "get") + c.Run(t, "status"); strings.Contains(shown, rig.S3Secret) || strings.Contains(shown, "failing") {
				t.Errorf("this has the secret, or an old warning:\n%s", shown)
			}
		}},
		{Name: "ALoneControllerNoticesAChangedValue", Run: func(t *testing.T) {
			c.Run(t, "kubectl", "create", "configmap", "ballot", "--from-literal=vote=all-in-favour")
			good, a := c.awaitBackup(t), c.nodes["a"]
			a.Cut()
			replace(t, database(a), "all-in-favour", "all-against!!")
			a.Start()
			c.Await(t, `"/registry/configmaps/default/ballot" has changed on the disk`, "--node", "a", "status")
			c.Refuses(t, "has changed on the disk", "--node", "a", "backup", file)
			c.Shows(t, good, "--node", "a", "backups", "list")
			c.Await(t, "deleted", "kubectl", "delete", "configmap", "ballot")
			c.awaitBackup(t)
		}},
		{Name: "ALoneControllerNamesItsNewest", Run: func(t *testing.T) {
			a := c.nodes["a"]
			a.Cut()
			damaged := scribble(t, a)
			a.Start()
			c.Await(t, "left as it is, and the newest backup is ", "--node", "a", "status")
			name := regexp.MustCompile(`newest backup is (\S+\.backup)`).FindStringSubmatch(c.Run(t, "--node", "a", "status"))[1]
			if s := c.Services(t)["consensus"]; s.Restarts != 0 || !bytes.Equal(damaged, must[[]byte](t)(os.ReadFile(database(a)))) {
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
			c.nodes["a"].Cut()
			key := home.Home(c.Home).RecoveryFile()
			c.CLI = newCLI(t)
			before := clitest.Rows[backupRow](t, c.CLI, "backups", "list", "--s3", s3.Config(t))
			c.Run(t, "backups", "fetch", name, "--s3", s3.Config(t), "--to", file)
			_, refusal := c.Try(t.Context(), "restore", file, "--key", key)
			fresh, code := c.blank(t)
			authority := regexp.MustCompile(`--authority (\w+)`).FindStringSubmatch(refusal.Error())[1]
			restoreOn(t, c.CLI, fresh, name, fresh.api, code,
				"--s3", s3.Config(t), "--key", key, "--name", "new", "--authority", authority)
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
