package lifecycle

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/image/imagetest"
)

func TestWithoutWireGuardTheDefaultPodNetworkIsRouted(t *testing.T) {
	limits := driver.Limits{NoWireGuard: true}
	for asked, want := range map[string]string{"": "routed", "routed": "routed", "none": "none"} {
		c := config.Cluster{Kubernetes: config.Kubernetes{PodNetwork: asked}}
		if err := allowFor(limits, &c, ui.UI{}); err != nil || c.Kubernetes.PodNetwork != want {
			t.Errorf("%q became %q, and should be %q: %v", asked, c.Kubernetes.PodNetwork, want, err)
		}
	}
	if allowFor(limits, &config.Cluster{Kubernetes: config.Kubernetes{PodNetwork: "wireguard"}}, ui.UI{}) == nil {
		t.Error("a cluster that asks for WireGuard gets none, and no error")
	}
}

func TestEmulationStretchesOnlyTheDefaultDeadlines(t *testing.T) {
	var unset, chosen, fast config.Cluster
	chosen.Slowdown = 2
	imagetest.Must(t, allowFor(driver.Limits{Emulated: true}, &unset, ui.UI{}))
	imagetest.Must(t, allowFor(driver.Limits{Emulated: true}, &chosen, ui.UI{}))
	imagetest.Must(t, allowFor(driver.Limits{}, &fast, ui.UI{}))
	if unset.Slowdown != emulatedSlowdown || chosen.Slowdown != 2 || fast.Slowdown != 0 {
		t.Errorf("the slowdowns are %v, %v and %v", unset.Slowdown, chosen.Slowdown, fast.Slowdown)
	}
}

func TestADeletedControllerIsMadeAgainOnlyOnRequest(t *testing.T) {
	existing := []string{"controller-2", "worker-1"}
	o := Options{Controllers: 2, Workers: 2}
	if got := o.missing(existing); !slices.Equal(got, []string{"worker-2"}) {
		t.Errorf("unasked, it makes %v", got)
	}
	o.ControllersGiven = true
	if got := o.missing(existing); !slices.Equal(got, []string{"controller-1", "worker-2"}) {
		t.Errorf("asked, it makes %v", got)
	}
}

func TestARefusedStartDoesNotCreateTheHome(t *testing.T) {
	for cause, o := range map[string]Options{
		"--controllers is 0":      {},
		"--workers is 100":        {Controllers: 1, Workers: 100},
		"--memory is 1":           {Controllers: 1, MemoryMiB: 1},
		"--worker-memory is 1":    {Controllers: 1, WorkerMemoryMiB: 1},
		`there is no driver "x"`:  {Controllers: 1, Driver: "x"},
		"share the host's memory": {Controllers: 1, Driver: "namespaces", WorkerMemoryMiB: 1024},
	} {
		home := state.Home(filepath.Join(t.TempDir(), "home"))
		_, err := Start(t.Context(), conn.Cluster{Home: home}, o, &config.File{})
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got: %v", cause, err)
		}
		if _, err := os.Stat(string(home)); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("%s: the home was created", cause)
		}
	}
}

// homeWithMachines returns a home whose local cluster has the driver qemu and no machine that could start.
func homeWithMachines(t *testing.T) state.Home {
	home := state.Home(t.TempDir())
	_, err := localcluster.Create(t.Context(), Dir(home), "", localcluster.Settings{Isolated: true})
	imagetest.Must(t, err)
	return home
}

func TestAClusterKeepsItsDriver(t *testing.T) {
	cluster := conn.Cluster{Home: homeWithMachines(t)}
	_, err := Start(t.Context(), cluster, Options{Controllers: 1, Driver: "namespaces"}, &config.File{})
	if err == nil || !strings.Contains(err.Error(), "has the driver qemu") {
		t.Errorf("the error is: %v", err)
	}
}

func TestAClusterThatWasMadeMeanwhileIsNotTakenForNone(t *testing.T) {
	home := homeWithMachines(t)
	if _, err := lockEmpty(home); err == nil {
		t.Fatal("the home was taken for empty")
	}
	unlock, err := home.Lock()
	imagetest.Must(t, err)
	unlock()
}
