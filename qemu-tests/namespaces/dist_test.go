package namespaces

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestLongTheArchiveWorksForAUserWhoIsNotRoot(t *testing.T) {
	ada := newAccount(t)
	busybox := string(rig.Must[[]byte](t)(os.ReadFile(rig.Archive(t, rig.Busybox(t), rig.BusyboxImage))))
	release := filepath.Base(rig.UnpackRelease(t, ada.home()))
	ada.own(t)
	c := ada.keelson(t, filepath.Join("/home/ada", release, builder.CLIFile))
	shell := ada.program(t, "/bin/sh")
	callsByName := func(t *testing.T) { c.AwaitShell(t, "client", "timeout 10 wget -qO- http://server/", "server") }

	clitest.InTurn(t, []clitest.Step{
		{Name: "SheHasNoQEMUNoGoAndNoCheckout", Run: func(t *testing.T) {
			who := shell.Run(t, "-c", "/usr/bin/id -un; /usr/bin/id -G")
			rig.Equal(t, "her name and groups", who, fmt.Sprintf("ada\n%d\n", ada.id))
			const finds = `command -v qemu-system-x86_64; command -v go
				for file; do if [ -e "$file" ]; then echo "$file"; fi; done`
			found := shell.Run(t, "-c", finds, "sh", rig.Out(builder.DiskFile), rig.Out("../Makefile"))
			rig.Equal(t, "what she finds", found, "")
		}},
		{Name: "APodReachesAServiceOnTheOtherNode", Run: func(t *testing.T) {
			c.Run(t, "up", "--driver", "namespaces", "--workers", "1")
			c.With(busybox).Run(t, "images", "import", "-")
			const serve = "mkdir /www; hostname >/www/index.html; exec httpd -f -p 8080 -h /www"
			c.RunPod(t, rig.Pod{Name: "server", Node: rig.Worker, Script: serve})
			c.RunPod(t, rig.Pod{Name: "client", Node: rig.Node})
			c.Kubectl(t, "expose", "pod", "server", "--port=80", "--target-port=8080")
			callsByName(t)
		}},
		{Name: "AndAgainAfterThePowerIsCut", Run: func(t *testing.T) {
			for _, name := range []string{rig.Worker, rig.Node} {
				before := currentBootOf(t, c, name)
				c.Run(t, "vm", "cut", name)
				c.Run(t, "vm", "start", name)
				c.AwaitAllReady(t, 2)
				if currentBootOf(t, c, name) == before {
					t.Errorf("%s has not booted again", name)
				}
				callsByName(t)
			}
		}},
		{Name: "DeletingItLeavesNothing", Run: func(t *testing.T) {
			// The scans that must find nothing afterwards do find a cluster.
			if len(ada.processes(t)) == 0 {
				t.Error("no process of the cluster has one of her IDs")
			}
			c.Run(t, "down")
			if len(ada.foreignFiles(t)) == 0 {
				t.Error("no file of the cluster has one of her subordinate IDs")
			}
			c.Run(t, "up")
			callsByName(t)

			c.Run(t, "down", "--delete", "--yes")
			graphtest.Eventually(t, c.Patience, func() error {
				if left := ada.processes(t); len(left) > 0 {
					return fmt.Errorf("these processes are left: %v", left)
				}
				return nil
			})
			if left := ada.foreignFiles(t); len(left) > 0 {
				t.Errorf("%d files of her subordinate IDs are left, such as %s", len(left), left[0])
			}
			shell.Run(t, "-ec", "/usr/bin/find /home/ada /tmp -mindepth 1 -delete")
		}},
	})
}

// currentBootOf returns the ID of a node's boot.
func currentBootOf(t *testing.T, c rig.Cluster, node string) string {
	t.Helper()
	return clitest.Rows[clitest.Status](t, c.CLI, "--node", node, "status")[0].BootID
}

func TestLongWhatAUsersHostLacksIsNamedInOneLine(t *testing.T) {
	for _, lack := range []struct {
		name  string
		cause func(*testing.T, account)
		words []string
	}{
		{
			name:  "NoSubordinateUsers",
			cause: func(t *testing.T, ada account) { ada.configure(t, "subuid", "somebody:100000:65536\n") },
			words: []string{"/etc/subuid"},
		},
		{
			name:  "NoSubordinateGroups",
			cause: func(t *testing.T, ada account) { ada.configure(t, "subgid", "") },
			words: []string{"/etc/subgid"},
		},
		{
			name:  "TooFewSubordinateUsers",
			cause: func(t *testing.T, ada account) { ada.configure(t, "subuid", ada.subordinates(1000)) },
			words: []string{"/etc/subuid", "65536"},
		},
		{
			name:  "NoNewuidmap",
			cause: func(t *testing.T, ada account) { ada.administer(t, "rm /home/tools/newuidmap") },
			words: []string{"newuidmap"},
		},
		{
			name: "NoAccessToTun",
			cause: func(t *testing.T, ada account) {
				ada.administer(t, "cd /home/tools; install -m 600 /dev/null shut; mount --bind shut /dev/net/tun")
			},
			words: []string{"/dev/net/tun"},
		},
	} {
		t.Run(lack.name, func(t *testing.T) {
			ada := newAccount(t)
			cp := exec.CommandContext(t.Context(),
				"cp", "--sparse=always", rig.Out(builder.CLIFile), rig.Out(builder.DiskFile), ada.home())
			if said, err := cp.CombinedOutput(); err != nil {
				t.Fatalf("%s: %v\n%s", cp, err, said)
			}
			ada.own(t)
			c := ada.keelson(t, filepath.Join("/home/ada", builder.CLIFile))
			lack.cause(t, ada)

			_, err := c.Try(t.Context(), "up", "--driver", "namespaces")
			failure, failed := errors.AsType[*clitest.Failure](err)
			if !failed {
				t.Fatal("the cluster came up")
			}
			t.Log(failure.Stderr)
			rig.Equal(t, "the lines that it printed", strings.Count(failure.Stderr, "\n"), 1)
			clitest.Mentions(t, failure.Stderr, lack.words...)
			rig.Equal(t, "her IDs that have a process", len(ada.processes(t)), 0)
			rig.Equal(t, "the files of her subordinate IDs", len(ada.foreignFiles(t)), 0)
		})
	}
}
