package scheduler

import (
	"os"
	"path/filepath"
	"testing"

	v1 "k8s.io/kube-scheduler/config/v1"
	"sigs.k8s.io/yaml"
)

func rewritten(t *testing.T, fields string) ([]byte, error) {
	path := filepath.Join(t.TempDir(), "scheduler.yaml")
	text := "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, " + fields + "}"
	if err := os.WriteFile(path, []byte("---\n"+text), 0o600); err != nil {
		t.Fatal(err)
	}
	return withKubeconfig(path, "ours")
}

func TestTheOperatorsFileKeepsAllButItsKubeconfig(t *testing.T) {
	text, err := rewritten(t, "parallelism: 3, clientConnection: {kubeconfig: theirs, qps: 7}")
	if err != nil {
		t.Fatal(err)
	}
	var got v1.KubeSchedulerConfiguration
	if err := yaml.Unmarshal(text, &got); err != nil {
		t.Fatal(err)
	}
	if got.ClientConnection.Kubeconfig != "ours" || got.ClientConnection.QPS != 7 || *got.Parallelism != 3 {
		t.Errorf("it has become:\n%s", text)
	}
}

func TestAMisspeltFieldIsRefusedAndNotDropped(t *testing.T) {
	if text, err := rewritten(t, "parallel: 3"); err == nil {
		t.Errorf("it has become:\n%s", text)
	}
}
