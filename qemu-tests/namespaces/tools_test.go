package namespaces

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
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A workbench is a directory in which other projects' programs are run against a lone node.
type workbench struct {
	rig.Cluster
	dir string
}

func TestLongStockToolsWork(t *testing.T) {
	t.Parallel()
	const token = "a-token-for-the-scraper"
	w := workbench{rig.New(t, localcluster.Namespaces), t.TempDir()}
	w.Add(t, "metrics: {token: "+token+", from: [192.0.2.1]}\n")
	w.Run(t, w.Up()...)
	w.write(t, "keelson-ca.pem", w.Run(t, "metrics", "authority"))
	w.write(t, "keelson-token", token)
	t.Run("grpcurl", w.grpcurlAsksForTheStatus)
	t.Run("AGoProgram", w.aGoProgramUsesTheClient)
	t.Run("Helm", w.helmInstallsAChart)
	t.Run("Prometheus", w.prometheusHasWhatTheRulesName)
}

// command takes the program from PATH, or else from Debian or conda-forge.
func (w workbench) command(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	switch _, err := exec.LookPath(program); {
	case err == nil:
	case strings.HasPrefix(program, "prom"):
		program = filepath.Join(rig.Debian(t, "prometheus"), "usr/bin", program)
	case program == "helm":
		program = rig.Conda(t, program, "kubernetes-helm")
	default:
		program = rig.Conda(t, program, program)
	}
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = w.dir
	cmd.Env = append(os.Environ(), "HELM_CACHE_HOME="+w.dir, "HELM_CONFIG_HOME="+w.dir, "HELM_DATA_HOME="+w.dir)
	return cmd
}

func (w workbench) output(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := w.command(t, program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return string(out)
}

func (w workbench) write(t *testing.T, name, content string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(w.dir, name), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func (w workbench) adminKey() string { return filepath.Join(w.Home, "keys/admin.pem") }

func (w workbench) grpcurlAsksForTheStatus(t *testing.T) {
	status := w.output(t, "grpcurl", "-cacert", "keelson-ca.pem", "-cert", w.adminKey(), "-key", w.adminKey(),
		"-servername", client.ServerName, w.Machine(t).NodeAPI.String(), "keelson.node.v1.Node/Status")
	clitest.Mentions(t, status, `"name": "controller-1"`)
}

func (w workbench) aGoProgramUsesTheClient(t *testing.T) {
	const module = "github.com/keelson-os/keelson/api"
	source := rig.Must[string](t)(filepath.Abs("../../api"))
	read := func(path string) string { return string(rig.Must[[]byte](t)(os.ReadFile(path))) }
	w.write(t, "main.go", read(rig.Testdata("outside/main.go")))
	w.write(t, "go.sum", read(source+"/go.sum"))
	w.write(t, "go.mod", strings.Replace(read(source+"/go.mod"), module, "outside.test", 1)+
		fmt.Sprintf("require %s v0.0.0\nreplace %[1]s => %q\n", module, source))
	said := w.output(t, "go", "run", ".", w.Machine(t).NodeAPI.String(), w.adminKey(), "keelson-ca.pem")
	clitest.Mentions(t, said, "controller-1 has revision 1\n")
}

func (w workbench) helmInstallsAChart(t *testing.T) {
	said := w.output(t, "helm", "--kubeconfig", w.Kubeconfig(t), "install", "idle", rig.Testdata("chart"), "--wait")
	clitest.Mentions(t, said, "STATUS: deployed")
	w.AwaitJSONPath(t, "1", "{.status.readyReplicas}", "deployment", "idle")
}

func (w workbench) prometheusHasWhatTheRulesName(t *testing.T) {
	const target = "192.0.2.10:7445"
	stranger := ledger.NewClient(&tls.Config{InsecureSkipVerify: true}, w.Patience, w.Dialer(t, target))
	if _, err := stranger.Call(t.Context(), http.MethodGet, "/metrics", ""); !strings.Contains(fmt.Sprint(err), "401") {
		t.Errorf("without the token: %v", err)
	}
	rules := w.Run(t, "metrics", "rules")
	w.write(t, "rules.yaml", rules)
	clitest.Mentions(t, w.output(t, "promtool", "check", "rules", "rules.yaml"), "SUCCESS")

	job := w.Run(t, "metrics", "job")
	if !strings.Contains(job, target) {
		t.Fatalf("the job does not name %s:\n%s", target, job)
	}
	api := w.startPrometheus(t, strings.ReplaceAll(job, target, w.Expose(t, target)))

	// This cluster has no add-ons and no problem, and need not have a backup or a warning.
	absent := []string{
		"keelson_addon_applied",
		"keelson_problem",
		"keelson_backup_timestamp_seconds",
		"keelson_backup_upload_failing",
		"keelson_backup_volume_missing",
		"keelson_warning",
	}
	names := regexp.MustCompile(`\b(keelson|etcd|node|apiserver)_\w+`).FindAllString(rules, -1)
	names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(absent, name) })
	names = append(names,
		"kubelet_running_pods", "scheduler_schedule_attempts_total", `{process="runtime"}`, "node_cpu_seconds_total")
	for _, name := range names {
		graphtest.Eventually(t, w.Patience, func() error {
			answer, err := rig.Get(t.Context(), api+"/query?query="+url.QueryEscape(name))
			if err == nil && !strings.Contains(answer, `"instance":"controller-1"`) {
				targets, _ := rig.Get(t.Context(), api+"/targets") // only to explain
				return fmt.Errorf("there is no %s; the targets are %s", name, targets)
			}
			return err
		})
	}
}

// startPrometheus returns the URL of its API.
func (w workbench) startPrometheus(t *testing.T, job string) string {
	t.Helper()
	w.write(t, "prometheus.yaml", "global: {scrape_interval: 10s, scrape_timeout: 10s}\n"+job)
	free := rig.Must[net.Listener](t)(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	server := w.command(t, "prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=data",
		"--log.level=error", "--web.listen-address="+free.Addr().String())
	server.Stderr = t.Output()
	free.Close()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // the test's end kills it
	return "http://" + free.Addr().String() + "/api/v1"
}
