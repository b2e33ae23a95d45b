package main

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/conn"
)

func TestARevokedUserIsToldSoByEveryCommand(t *testing.T) {
	d := newDesk(t)
	d.serve(&deskNode{}).Revoked.Store(true)
	cluster, err := d.home.Cluster()
	d.must(err)
	cluster.Put(conn.NodeAt("down", "127.0.0.1:0"))
	d.must(d.home.Save(cluster))
	d.update("in.update")
	for _, line := range []string{
		"status", "status -o json", "status --node down", "status --node worker", "services", "logs init --node down",
		"nodes list", "certs list", "disks", "dashboard", "support", "reboot --all", "reboot", "kubeconfig",
		"backup out", "backups list", "upgrade in.update", "rollback", "images list", "config get",
	} {
		out, err := d.try(line)
		if err == nil || !strings.Contains(err.Error(), "the user ada is revoked") {
			t.Fatalf("keelson %s: %v\n%s", line, err, out)
		}
		for _, wrong := range []string{"unreachable", "power", "does not answer", "--force"} {
			if strings.Contains(out+err.Error(), wrong) {
				t.Errorf("keelson %s says %q: %v\n%s", line, wrong, err, out)
			}
		}
	}
	if out, _ := d.try("status -o json"); strings.Count(out, `"state": "refused"`) != 2 {
		t.Errorf("the status is: %s", out)
	}
}
