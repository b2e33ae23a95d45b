package namespaces

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/manual"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const makeIntermediate = `set -e
new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 -addext keyUsage=keyCertSign"
$new -subj /CN=company -keyout root.key -out root.pem
$new -subj /CN=clusters -keyout own.key -out own.pem -CA root.pem -CAkey root.key
cat own.key own.pem root.pem > intermediate.pem`

func TestLongTheManualsCommandsWork(t *testing.T) {
	// Nothing can be downloaded inside.
	rig.S3Programs(t)
	busybox := rig.Busybox(t)
	t.Parallel()
	if !manual.Inside(t) {
		return
	}
	c, r := emptyCluster(t), manual.Open(t, manual.Namespaces)
	s3, bucket := c.offerS3(t), fmt.Sprint("192.0.2.1:", s3Port)
	manual.Bridge(t, c.Network.Dial, 10, 11, 12, 13, 14, 21, 22, 23)
	manual.Serve(t, bucket, s3.Dial)
	r.CLI = c.CLI
	r.Patience = 20 * time.Minute
	settings := top + "kubernetes: {podNetwork: routed}\nmetrics: {token: a-token-for-the-scraper}\n" +
		"backups: {every: 10s, keep: 100, " + s3.Field(bucket, rig.S3Secret) + "}\n"
	first, code := c.blank(t)
	c.Run(t, "adopt", "192.0.2.10", code, "--config", rig.File(t, "cluster.yaml", settings))
	r.Shell(t, `mv "$KEELSON_HOME/keys/recovery.json" .`)
	var second, third node
	holds := func(t *testing.T, file, want string) { t.Helper(); awaitFile(t, r.Path(file), want) }
	clitest.InTurn(t, []clitest.Step{
		{Name: "Configuration", Run: func(t *testing.T) {
			r := r.On("configuration.md")
			r.Type(t, "config get")
			r.Shell(t, `echo 'labels: {site: attic}' >> cluster.yaml`)
			r.Type(t, "config check", "FILE", "cluster.yaml")
			clitest.Mentions(t, r.Type(t, "--dry-run"), "attic")
			r.Type(t, "config apply")
			c.Shows(t, "attic", "config", "get")
			r.Type(t, "config rollback")
			if now := c.Run(t, "config", "get"); strings.Contains(now, "attic") {
				t.Errorf("the change is still there:\n%s", now)
			}
			clitest.Mentions(t, r.Type(t, "config schema"), "virtualIP")
		}},
		{Name: "Monitoring", Run: func(t *testing.T) {
			r := r.On("monitoring.md")
			for _, kind := range []string{"job", "authority", "rules"} {
				r.Type(t, "metrics "+kind)
			}
			holds(t, "prometheus.yaml", "192.0.2.10:7445")
			holds(t, "keelson-ca.pem", "BEGIN CERTIFICATE")
			holds(t, "keelson-rules.yaml", "alert:")
			clitest.Mentions(t, r.Type(t, "logs audit"), "apiVersion")
		}},
		{Name: "Troubleshooting", Run: func(t *testing.T) {
			r := r.On("troubleshooting.md")
			clitest.Mentions(t, r.Type(t, "keelson status"), "controller-1")
			clitest.Mentions(t, r.Type(t, "keelson services"), "kubelet")
			r.Type(t, "logs kubelet")
			r.Type(t, "keelson support")
			clitest.Mentions(t, r.Shell(t, "tar -tf support.tar.gz"), "controller-1/")
		}},
		{Name: "Users", Run: func(t *testing.T) {
			r := r.On("users.md")
			ada, lost := r, r
			ada.Home, lost.Home = t.TempDir(), t.TempDir()
			ada.Type(t, "users key")
			r.Type(t, "users add")
			ada.Type(t, "login")
			ada.Shows(t, "keelson:user:ada", "kubectl", "auth", "whoami")
			clitest.Mentions(t, r.Type(t, "users list"), "ada")
			r.Type(t, "users revoke")
			lost.Type(t, "recover access")
			lost.Shows(t, "keelson:admins", "kubectl", "auth", "whoami")
		}},
		{Name: "PodSecurity", Run: func(t *testing.T) {
			c.Run(t, "kubectl", "create", "namespace", "storage")
			clitest.Mentions(t, r.On("security.md").Type(t, "label namespace"), "labeled")
		}},
		{Name: "Certificates", Run: func(t *testing.T) {
			r := r.On("certificates.md")
			r.Type(t, "certs rotate")
			r.Shell(t, makeIntermediate)
			r.Type(t, "--authority")
			r.Shell(t, "openssl s_client -connect 192.0.2.10:6443 -CAfile root.pem -verify_return_error </dev/null")
		}},
		{Name: "Backups", Run: func(t *testing.T) {
			r := r.On("backups.md")
			r.Save(t, "cluster.yaml", settings)
			name := c.awaitBackup(t, "--s3", r.Path("cluster.yaml"))
			r.Type(t, "backup cluster.backup")
			clitest.Mentions(t, r.Type(t, "backups list"), name)
			clitest.Mentions(t, r.Type(t, "list --s3"), name)
			r.Type(t, "fetch", "NAME", name)
		}},
		{Name: "AddingNodes", Run: func(t *testing.T) {
			r := r.On("cluster.md")
			second, code = c.blank(t)
			r.Type(t, "adopt", "CODE", code)
			third, code = c.blank(t)
			c.Run(t, "adopt", "192.0.2.12", code, "--name", "rack-3", "--roles", "worker")
			r.Type(t, "tokens create")
			fourth := c.machine(t, string(must[[]byte](t)(os.ReadFile(r.Path("keelson-seed.json")))))
			fourth.On(t)
			c.AwaitAllReady(t, 4)
			c.expectVoters(t, "controller-1 rack-2")
			clitest.Mentions(t, r.Type(t, "nodes list"), "rack-2", "rack-3")
			c.Run(t, "nodes", "remove", fourth.AwaitConsole(t, `== (\S+) \| 192.0.2.13/24 \| ready`)[1], "--yes")
			fourth.Off(t)
		}},
		{Name: "APodsLog", Run: func(t *testing.T) {
			worker, code := c.blank(t)
			c.Run(t, "adopt", "192.0.2.14", code, "--name", "worker-1", "--roles", "worker")
			c.Run(t, "--node", "worker-1", "images", "import", rig.Archive(t, busybox, rig.BusyboxImage))
			c.Kubectl(t, "create", "namespace", "shop")
			c.Apply(t, `{apiVersion: v1, kind: Pod, metadata: {name: web-0, namespace: shop},
  spec: {nodeName: worker-1, containers: [{name: web, image: "`+rig.BusyboxImage+`",
  command: [sh, -c, "echo open for business; sleep 99999"]}]}}`)
			c.AwaitJSONPath(t, "Running", "{.status.phase}", "-n", "shop", "pod", "web-0")
			r.On("troubleshooting.md").Follow(t, "pod/shop/web-0", "open for business")
			c.Run(t, "nodes", "remove", "worker-1", "--yes", "--force")
			worker.Off(t)
		}},
		{Name: "LostQuorum", Run: func(t *testing.T) {
			second.Off(t)
			c.Await(t, "no quorum", "--node", "controller-1", "status")
			r.On("quorum.md").Type(t, "recover quorum")
			c.expectVoters(t, "controller-1")
			second.On(t)
			c.AwaitAllReady(t, 3)
		}},
		{Name: "ChangingNodes", Run: func(t *testing.T) {
			r, all := r.On("cluster.md"), []node{first, second, third}
			for _, n := range all {
				n.Off(t)
			}
			for _, n := range all {
				c.move(t, n, n.Host+11)
				n.On(t)
				n.AwaitConsole(t, "follower is running")
				n.AwaitConsole(t, "address is running")
			}
			r.Type(t, "nodes locate")
			c.AwaitAllReady(t, 3)
			r.Type(t, "nodes roles")
			c.expectVoters(t, "controller-1")
			r.Type(t, "nodes remove")
			c.AwaitAllReady(t, 2)
		}},
		{Name: "Keys", Run: func(t *testing.T) {
			r := r.On("keys.md")
			clitest.Mentions(t, r.Type(t, "rotate image"), "The image key is replaced")
			clitest.Mentions(t, r.Type(t, "rotate recovery"), "The recovery key is replaced")
			c.AwaitAllReady(t, 2)
		}},
	})
}
