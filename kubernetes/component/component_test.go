package component

import (
	"fmt"
	"testing"

	cliflag "k8s.io/component-base/cli/flag"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func TestAnOperatorsFlagReplacesOursAndDoesNotAddToIt(t *testing.T) {
	var sets cliflag.NamedFlagSets
	modes := sets.FlagSet("one").StringSlice("modes", nil, "")
	port := sets.FlagSet("two").Int("port", 0, "")
	err := Parse(sets, []string{"--modes=a", "--modes=b", "--port=1"}, map[string]string{"modes": "c"})
	if got := fmt.Sprint(*modes, *port); err != nil || got != "[c] 1" {
		t.Errorf("got %s: %v", got, err)
	}
	for _, flags := range []map[string]string{{"unknown": "1"}, {"port": "text"}} {
		if err := Parse(sets, nil, flags); reason.Of(err) != reason.KubernetesSettingsInvalid {
			t.Errorf("%v: %v", flags, err)
		}
	}
}

func TestALineWithoutAContextGoesToTheLogOfItsPackage(t *testing.T) {
	for function, want := range map[string]string{
		"k8s.io/apiserver/pkg/server.(*GenericAPIServer).Run": kubelink.APIServer,
		"k8s.io/kubernetes/pkg/scheduler.New":                 kubelink.Scheduler,
		"k8s.io/kubernetes/pkg/controller/job.NewController":  kubelink.ControllerManager,
		"k8s.io/kubernetes/pkg/kubelet.(*Kubelet).Run":        kubelink.Kubelet,
		"k8s.io/mount-utils.(*Mounter).Mount":                 kubelink.Kubelet,
		"k8s.io/kubernetes/pkg/proxy/nftables.NewProxier":     kubelink.Proxy,
		"k8s.io/client-go/tools/cache.(*Reflector).Run":       "",
	} {
		if got := owner(function); got != want {
			t.Errorf("%s: got %q, want %q", function, got, want)
		}
	}
}
