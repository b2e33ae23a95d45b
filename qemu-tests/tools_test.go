//go:build qemu

package qemutests

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

// stock runs one of the host's programs, which must succeed.
func stock(t *testing.T, input, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %v: %v: %s", name, args, err, out)
	}
	return string(out)
}

// A workbench is a folder in which other projects' programs are run.
type workbench struct {
	t   *testing.T
	dir string
}

// command takes the program from PATH, or else from Debian or conda-forge.
func (w workbench) command(program string, args ...string) *exec.Cmd {
	if _, err := exec.LookPath(program); err != nil && strings.HasPrefix(program, "prom") {
		program = filepath.Join(rig.Debian(w.t, "prometheus"), "usr/bin", program)
	} else if err != nil {
		program = rig.Conda(w.t, program, map[string]string{"grpcurl": "grpcurl", "helm": "kubernetes-helm"}[program])
	}
	cmd := exec.CommandContext(w.t.Context(), program, args...)
	cmd.Dir, cmd.Env = w.dir, append(os.Environ(), "HELM_CACHE_HOME="+w.dir, "HELM_CONFIG_HOME="+w.dir, "HELM_DATA_HOME="+w.dir)
	return cmd
}

func (w workbench) run(program string, args ...string) string {
	w.t.Helper()
	out, err := w.command(program, args...).CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return string(out)
}

func (w workbench) write(name, content string) {
	if err := os.WriteFile(filepath.Join(w.dir, name), []byte(content), 0o600); err != nil {
		w.t.Fatal(err)
	}
}

func TestStockToolsWork(t *testing.T) {
	const token = "a-token-for-the-scraper"
	n, w := &node{Cluster: rig.New(t, localcluster.QEMU)}, workbench{t, t.TempDir()}
	n.Add(t, "metrics: {token: "+token+", from: [192.0.2.1]}\n")
	n.Run(t, n.Up()...)
	api, key, here := n.Machine(t).NodeAPI.String(), filepath.Join(n.Home, "keys/admin.pem"), must[string](t)(os.Getwd())
	w.write("keelson-ca.pem", n.Run(t, "metrics", "authority"))
	contains(t, w.run("grpcurl", "-cacert", "keelson-ca.pem", "-cert", key, "-key", key, "-servername", client.ServerName, api, "keelson.node.v1.Node/Status"), `"name": "controller-1"`)

	read := func(path string) string { return string(must[[]byte](t)(os.ReadFile(path))) }
	const module = "github.com/keelson-os/keelson/api"
	w.write("main.go", read("testdata/outside/main.go"))
	w.write("go.sum", read("../api/go.sum"))
	w.write("go.mod", strings.Replace(read("../api/go.mod"), module, "outside.test", 1)+fmt.Sprintf("require %s v0.0.0\nreplace %[1]s => %q\n", module, here+"/../api"))
	contains(t, w.run("go", "run", ".", api, key, "keelson-ca.pem"), "controller-1 has revision 1")

	w.write("kubeconfig", n.Run(t, "kubeconfig"))
	contains(t, w.run("helm", "--kubeconfig=kubeconfig", "install", "idle", here+"/testdata/chart", "--wait"), "STATUS: deployed")
	n.Shows(t, "1/1", "kubectl", "get", "deployment", "idle")

	endpoint := n.expose(t, "192.0.2.10:7445")
	if _, err := ledger.NewClient(&tls.Config{InsecureSkipVerify: true}, n.Patience, n.Dialer(t, "192.0.2.10:7445")).Call(t.Context(), http.MethodGet, "/metrics", ""); !strings.Contains(fmt.Sprint(err), "401") {
		t.Errorf("without the token: %v", err)
	}
	rules := n.Run(t, "metrics", "rules")
	w.write("rules.yaml", rules)
	contains(t, w.run("promtool", "check", "rules", "rules.yaml"), "SUCCESS")
	w.write("keelson-token", token)
	w.write("prometheus.yaml", "global: {scrape_interval: 20s, scrape_timeout: 20s}\n"+strings.Replace(n.Run(t, "metrics", "job"), "192.0.2.10:7445", endpoint, 1))
	free := must[net.Listener](t)(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	server := w.command("prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=data", "--log.level=error", "--web.listen-address="+free.Addr().String())
	server.Stderr = os.Stderr
	free.Close()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // the test's end kills it
	// Every metric that a rule names is there, but for that of add-ons, of which this cluster has none.
	names := regexp.MustCompile(`\b(keelson|etcd|node|apiserver)_\w+`).FindAllString(strings.NewReplacer("keelson_addon_applied", "", "keelson_backup_timestamp_seconds", "").Replace(rules), -1)
	for _, name := range append(names, "kubelet_running_pods", "scheduler_schedule_attempts_total", `{process="runtime"}`, "node_cpu_seconds_total") {
		graphtest.Eventually(t, 2*time.Minute, func() error {
			answer, err := rig.Get(t.Context(), "http://"+free.Addr().String()+"/api/v1/query?query="+url.QueryEscape(name))
			if err == nil && !strings.Contains(answer, `"instance":"controller-1"`) {
				targets, _ := rig.Get(t.Context(), "http://"+free.Addr().String()+"/api/v1/targets")
				err = fmt.Errorf("Prometheus has no %s; its targets are %s", name, targets)
			}
			return err
		})
	}
}
