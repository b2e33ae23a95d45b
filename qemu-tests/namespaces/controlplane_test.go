package namespaces

import (
	"strings"
	"syscall"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
)

func TestControlPlane(t *testing.T) {
	if !apart(t) {
		return
	}
	n := bootstrapped(t)
	t.Run("EachIdentityHasOnlyItsOwnRights", n.eachIdentityHasOnlyItsOwnRights)
	t.Run("AggregationIsConfigured", func(t *testing.T) {
		n.AwaitJSONPath(t, `["keelson:front-proxy"]`, "{.data.requestheader-allowed-names}",
			"-n", "kube-system", "configmap", "extension-apiserver-authentication")
	})
	t.Run("MistakesGetClearErrors", n.mistakesGetClearErrors)
	t.Run("ComponentsWorkAfterLosingTheirLeases", n.componentsWorkAfterLosingTheirLeases)
	t.Run("EtcdRestartsAlone", n.etcdRestartsAlone)
	t.Run("RestartsKeepObjectsAndCredentials", n.restartsKeepObjectsAndCredentials)
}

func (n node) eachIdentityHasOnlyItsOwnRights(t *testing.T) {
	n.Shows(t, `keelson:user:admin ["keelson:admins","system:authenticated"]`,
		"kubectl", "auth", "whoami", "-o", "jsonpath={..username} {..groups}")
	for _, user := range []string{"keelson:dns", "keelson:apiserver", "system:kube-scheduler", "system:kube-proxy"} {
		n.Refuses(t, "Forbidden", "kubectl", "--as", user, "get", "secrets")
	}
	n.With("{apiVersion: v1, kind: Node, metadata: {name: other}}").Refuses(t, `is not allowed to modify node "other"`,
		"kubectl", "--as=system:node:controller-1", "--as-group=system:nodes", "create", "--validate=false", "-f", "-")
}

func (n node) mistakesGetClearErrors(t *testing.T) {
	for command, want := range map[string]string{
		"logs kublet":                      "there is no service \"kublet\"; the nearest are:\n  kubelet",
		"logs ../identity":                 "there is no service",
		"services restart etcd":            `there is no service "etcd"`,
		"status --node worker-9":           `there is no node "worker-9"; there are: controller-1`,
		"--node worker-9 kubectl version":  `there is no node "worker-9"`,
		"kubeconfig --ttl 1s":              "must be from 1 minute to 365 days",
		"kubeconfig --ttl 366d":            "the lifetime is 8784h0m0s",
		"adopt 127.0.0.1:1 CODE":           "already holds a cluster",
		"services -o yaml":                 "use table or tree or dot or json",
		"vm cut controller-1":              "there is no cluster of local machines",
		"vm cut":                           "usage: keelson vm cut NODE",
		"statsu":                           `did you mean "status"?`,
		"up --memory 1":                    "must be from 512",
		"media x.raw":                      "ends in none of .img, .iso and .efi",
		"media x.img --disk sda":           "give serial=, wwn=, model= or size=",
		"media x.img --disk size=big":      "is not a size",
		"media x.img --roles controller":   "are for an installer image with --join",
		"media x.img --image main_test.go": "is not a Keelson disk image",
		"media /dev/null --format usb":     "is not a regular file",
		"media x.iso --format seed":        "already holds a cluster",
		"sign main_test.go":                "not a Keelson update",
		"upgrade main_test.go":             "not a Keelson update",
		"rollback":                         "runs in namespaces, and keeps the image that it was made from",
		"adopt 127.0.0.1:1 --name x":       "give that too",
		"up --image main_test.go":          "is not a Keelson disk image",
	} {
		n.Refuses(t, want, strings.Fields(command)...)
	}
}

// Both components have to act for a VolumeAttachment to be made, attach-detach among them.
func (n node) componentsWorkAfterLosingTheirLeases(t *testing.T) {
	before := n.Services(t)
	for term := 1; term <= 2; term++ {
		for _, name := range []string{"scheduler", "controller-manager"} {
			n.TakeLease(t, "kube-"+name, 1)
		}
		for _, name := range []string{"scheduler", "controller-manager"} {
			s := n.AwaitService(t, name, func(s clitest.Service) bool {
				return s.Restarts == term && s.State == "running" && s.Detail == ""
			})
			if !strings.Contains(s.LastError, "lease kube-system/kube-"+name) || s.PID != before[name].PID {
				t.Errorf("%s was %+v, and is %+v", name, before[name], s)
			}
		}
	}
	n.Run(t, "kubectl", "create", "-f", "testdata/volume.yaml")
	n.AwaitJSONPath(t, "controller-1 disk", "{..nodeName} {..persistentVolumeName}", "volumeattachments")
	if s := n.Services(t)["apiserver"]; s.Restarts != 0 || s.State != "running" {
		t.Errorf("the apiserver noticed: %+v", s)
	}
}

func (n node) etcdRestartsAlone(t *testing.T) {
	before := n.Services(t)
	n.Inside().Signal(t, "consensus", syscall.SIGKILL)
	etcd := n.AwaitService(t, "consensus", func(s clitest.Service) bool {
		return s.Restarts == 1 && s.State == "running"
	})
	if etcd.LastError != "the consensus process was killed by SIGKILL" {
		t.Errorf("the cause is given as %q", etcd.LastError)
	}
	awaitConfigMap(t, n.CLI, "", "after-etcd")
	if now := n.Services(t)["apiserver"]; now.PID != before["apiserver"].PID {
		t.Errorf("the apiserver was restarted: %+v", now)
	}
}

func (n node) restartsKeepObjectsAndCredentials(t *testing.T) {
	kubeconfig := n.Kubeconfig(t)
	for name, restart := range map[string]func(){
		"apiserver": func() {
			n.Run(t, "services", "restart", "apiserver")
			n.AwaitService(t, "apiserver", func(s clitest.Service) bool { return s.Restarts > 0 })
		},
		"reboot": func() {
			n.Run(t, "reboot")
			n.Shows(t, "rebooting", "logs", "init", "--previous-boot")
		},
		"cut": func() { n.On(t) },
	} {
		uid := n.Run(t, "kubectl", "create", "configmap", name, "-o", "jsonpath={.metadata.uid}")
		restart()
		n.AwaitReady(t)
		n.Shows(t, uid, "kubectl", "--kubeconfig", kubeconfig, "get", "configmap", name, "-o", "yaml")
	}
}
