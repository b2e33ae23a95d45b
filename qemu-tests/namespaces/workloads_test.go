package namespaces

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/image/container"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A listedImage is a row of "keelson images list".
type listedImage struct {
	Name   string
	Pinned bool
}

func listedImages(t *testing.T, c rig.Cluster) []listedImage {
	t.Helper()
	return clitest.Rows[listedImage](t, c.CLI, "images", "list")
}

// The registry is gone afterwards, so whatever comes later runs without one.
func (n *podHost) runsPulledAndImportedImages(t *testing.T) {
	n.Refuses(t, "not a usable OCI or Docker archive", "images", "import", rig.Testdata("base.yaml"))
	n.Shows(t, rig.BusyboxImage, "images", "import", rig.Archive(t, rig.Busybox(t), rig.BusyboxImage))
	rig.Serve(t, n.Home, rig.Agnhost(t), "agnhost:1")
	n.Kubectl(t, "apply", "-f", rig.Testdata("base.yaml"), "-f", rig.Testdata("last-to-stop.yaml"))
	n.AwaitPods(t, "client", "stubborn", "last")
	n.AwaitJSONPath(t, "1", "{.status.readyReplicas}", "deployment", "web")
	n.awaitWeb(t)
	if images := listedImages(t, n.Cluster); !slices.Contains(images, listedImage{rig.Registry + "/agnhost:1", false}) {
		t.Errorf("the pulled image is not among %v", images)
	}
}

func (n *podHost) keepsAnImportedImageUntilItIsRemoved(t *testing.T) {
	const name = "docker.io/someorg/tiny:1"
	isKept := func() bool { return slices.Contains(listedImages(t, n.Cluster), listedImage{name, true}) }
	tiny := container.Spec{Programs: map[string][]byte{"tiny": []byte("tiny")}}
	archive := string(rig.Must[[]byte](t)(tiny.Archive("someorg/tiny:1")))
	n.With(archive).Shows(t, name, "images", "import", "-")
	n.With(strings.Replace(archive, "amd64", "amd65", 1)).Refuses(t, "is damaged", "images", "import", "-")
	n.Refuses(t, "pass --yes", "images", "remove", "someorg/tiny:1")
	rig.Equal(t, "kept after a refused import and a refused removal", isKept(), true)
	n.Shows(t, name, "images", "remove", "someorg/tiny:1", "--yes")
	rig.Equal(t, "kept after its removal", isKept(), false)
}

func (n *podHost) kubectlReachesIntoPods(t *testing.T) {
	n.Shows(t, "Started HTTP server on port 8080", "kubectl", "logs", "deployment/web")
	n.Refuses(t, "exit code 7", "kubectl", "exec", "client", "--", "sh", "-c", "exit 7")

	text, back := rand.Text(), filepath.Join(t.TempDir(), "back")
	n.Kubectl(t, "cp", rig.File(t, "there", text), "client:/copy")
	n.Kubectl(t, "cp", "client:/copy", back)
	if got, err := os.ReadFile(back); string(got) != text {
		t.Errorf("kubectl cp brought back %q, not %q: %v", got, text, err)
	}

	forwarded := n.PortForward(t, "deployment/web", 8080)
	if body, err := rig.Get(t.Context(), "http://"+forwarded+"/echo?msg="+text); body != text {
		t.Errorf("through kubectl port-forward came %q, not %q: %v", body, text, err)
	}
}

func (n *podHost) podsGetTheirSecrets(t *testing.T) {
	seen := n.Shell(t, "client", "cat /projected/password /projected/colour; echo $COLOUR")
	rig.Equal(t, "the Secret and the ConfigMap", seen, "swordfishtealteal")
	review := fmt.Sprintf(`{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview",
		"spec": {"audiences": ["elsewhere"], "token": %q}}`, n.Shell(t, "client", "cat /projected/token"))
	user := n.With(review).Run(t, "kubectl", "create", "-f", "-", "-o", "jsonpath={.status.user.username}")
	rig.Equal(t, "the token's user", user, "system:serviceaccount:default:default")
}

func (n *podHost) podsAreConfined(t *testing.T) {
	// Without a profile, a pod may make a user namespace.
	n.Refuses(t, "Operation not permitted", "kubectl", "exec", "client", "--", "unshare", "-U", "sleep", "0")
	n.Kubectl(t, "exec", "stubborn", "--", "unshare", "-U", "sleep", "0")
	rig.Equal(t, "the seccomp mode", n.Shell(t, "client", "grep Seccomp: /proc/self/status"), "Seccomp:\t2")
}

func (n *podHost) aJobRunsToItsEnd(t *testing.T) {
	n.ApplyTestdata(t, "job.yaml")
	n.AwaitJSONPath(t, "True", `{.status.conditions[?(@.type=="Complete")].status}`, "job", "sum")
	rig.Equal(t, "the Job's output", n.Kubectl(t, "logs", "job/sum"), "42\n")
	n.Kubectl(t, "delete", "job", "sum", "--cascade=foreground")
}

// Neither a PID namespace nor a cgroup ends with this container.
func (n *podHost) aPodInTheNodesPIDsLeavesNoProcess(t *testing.T) {
	n.Kubectl(t, "run", "untidy", "--image="+rig.BusyboxImage, "--restart=Never",
		`--overrides={"spec": {"hostPID": true}}`, "--", "sh", "-c",
		"httpd -f -p 8080 & until nc 127.0.0.1 8080 </dev/null; do sleep 1; done")
	n.AwaitJSONPath(t, "Succeeded", "{.status.phase}", "pod", "untidy")
	type process struct{ Name string }
	clitest.AwaitRows(t, n.CLI, func(all []process) bool { return !slices.Contains(all, process{"httpd"}) },
		"inspect", "processes")
	n.Kubectl(t, "delete", "pod", "untidy")
}

// What a volume's size allows is a matter of quotas, and is tested on a machine.
func (n *podHost) aClaimIsBoundAndGrown(t *testing.T) {
	n.Claim(t, "notes", "8Mi", "")
	n.RunPod(t, rig.Pod{Name: "notes", Claim: "notes"})
	n.Shell(t, "notes", "echo kept >/data/note")
	n.GrowClaim(t, "notes", "24Mi")
}
