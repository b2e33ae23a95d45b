package platform_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/node/platform/platformtest"
)

const azureGroup = "azure:///subscriptions/8d10da13-8125-4ba9-a717-bf7490507b3d/resourceGroups/keelson-rg" +
	"/providers/Microsoft.Compute/"

func TestAzureIsToldFromOtherHyperV(t *testing.T) {
	m := platform.Machine{SMBIOS: platformtest.Azure(platformtest.Example(nil)).SMBIOS}
	if !(platform.Azure{}).Detect(t.Context(), m) {
		t.Error("it was not detected")
	}
	m.SMBIOS.AssetTag = "1234-5678-9012-3456-7890-1234-56"
	if (platform.Azure{}).Detect(t.Context(), m) {
		t.Error("somebody's own Hyper-V was taken for Azure")
	}
}

func TestAzureDescribesAMachineAsItsCloudControllerDoes(t *testing.T) {
	type standIn = platformtest.AzureStandIn
	for name, change := range map[string]func(*standIn, *platform.Instance){
		"with a Standard address": func(*standIn, *platform.Instance) {},
		"with a Basic address":    func(s *standIn, _ *platform.Instance) { s.BasicSKU = true },
		"in no zone":              func(s *standIn, want *platform.Instance) { s.Zone, want.Zone = "", "1" },
		"with another host name": func(s *standIn, want *platform.Instance) {
			s.Name, s.ComputerName, s.Resource = "Node-1", "other", "virtualMachines/Node-1"
			want.ProviderID = azureGroup + "virtualMachines/Node-1"
		},
		"in a scale set": func(s *standIn, want *platform.Instance) {
			s.Name, s.ComputerName, s.ScaleSet = "Pool_10", "Pool00000A", "Pool"
			s.Resource = "virtualMachineScaleSets/Pool/virtualMachines/10"
			want.Name, want.ProviderID = "pool00000a", azureGroup+s.Resource
		},
		"from a specialised image, which has no host name": func(s *standIn, want *platform.Instance) {
			s.Name, s.ComputerName, s.ScaleSet, want.Name = "Pool_10", "", "Pool", "pool_10"
		},
		"with IPv6": func(s *standIn, want *platform.Instance) {
			s.IPv6, s.ExternalIPv6 = netip.MustParseAddr("fd00:db8::4"), netip.MustParseAddr("2001:db8::7")
			want.External = append(want.External, s.ExternalIPv6)
			want.Network.Interfaces = []config.Interface{{
				Match:      config.Card{MAC: "52:54:00:4b:00:0a"},
				Addressing: config.Addressing{Addresses: []string{"fd00:db8::4/128"}},
			}}
		},
	} {
		vm := platformtest.Example(nil)
		s := platformtest.Azure(vm)
		want := platform.Instance{
			Platform:    config.Azure,
			Name:        "node-1",
			ProviderID:  azureGroup + "virtualMachines/node-1",
			Region:      "westeurope",
			Zone:        "westeurope-2",
			Type:        "Standard_D2s_v5",
			External:    []netip.Addr{vm.External},
			TimeServers: []string{platform.HyperVClock, "time.windows.com"},
		}
		change(s, &want)
		got, err := platform.Azure{}.Describe(t.Context(), s.Machine(t))
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %v\n got %+v\nwant %+v", name, err, got, want)
		}
	}
}

// azureSpoil has spoil see each request to one of the stand-in's servers first. It reports whether it has answered.
func azureSpoil(s *platformtest.AzureStandIn, server string, spoil func(http.ResponseWriter, *http.Request) bool) {
	proper := s.Servers[server]
	s.Servers[server] = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !spoil(w, r) {
			proper.ServeHTTP(w, r)
		}
	})
}

func TestAzureHasNoExternalAddressOnlyIfItSaysSo(t *testing.T) {
	vm := platformtest.Example(nil)
	vm.External = netip.Addr{}
	s := platformtest.Azure(vm)
	if got, err := (platform.Azure{}).Describe(t.Context(), s.Machine(t)); err != nil || got.External != nil {
		t.Errorf("got %v and %v", got.External, err)
	}
	azureSpoil(s, platformtest.Metadata, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/metadata/loadbalancer" {
			return false
		}
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	})
	got, err := platform.Azure{}.Describe(t.Context(), s.Machine(t))
	if err != nil || got.Name == "" || got.ExternalErr == nil || errors.Is(got.ExternalErr, fs.ErrNotExist) {
		t.Errorf("a failure gives %+v and %v", got, err)
	}
}

func TestAzureGivesUserDataAndExplainsCustomData(t *testing.T) {
	read := func(data []byte, hasCustomData bool) ([]byte, error) {
		s := platformtest.Azure(platformtest.Example(data))
		s.CustomData = hasCustomData
		return platform.Azure{}.UserData(t.Context(), s.Machine(t))
	}
	largest := bytes.Repeat([]byte{0x1f, 0x8b, 0xff, 0}, 16<<10)
	if got, err := read(largest, true); err != nil || !bytes.Equal(got, largest) {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
	if _, err := read(nil, false); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with none: %v", err)
	}
	if _, err := read(nil, true); errors.Is(err, fs.ErrNotExist) || !strings.Contains(fmt.Sprint(err), "custom data") {
		t.Errorf("with custom data: %v", err)
	}
}

func TestAzuresBadAnswersAreNeitherAMachineNorMissingUserData(t *testing.T) {
	for body, code := range map[string]int{
		"not yet": http.StatusNotFound, "updating": http.StatusGone, "<html>": http.StatusOK, "{}": http.StatusOK,
		`{"compute": {"name": "a", "resourceId": "/b", "userData": "secret!"}}`: http.StatusOK,
	} {
		s := platformtest.Azure(platformtest.Example(nil))
		azureSpoil(s, platformtest.Metadata, func(w http.ResponseWriter, _ *http.Request) bool {
			http.Error(w, body, code)
			return true
		})
		if got, err := (platform.Azure{}).Describe(t.Context(), s.Machine(t)); err == nil {
			t.Errorf("%s: got %+v", body, got)
		}
		_, err := platform.Azure{}.UserData(t.Context(), s.Machine(t))
		if err == nil || errors.Is(err, fs.ErrNotExist) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: the user data's error is %v", body, err)
		}
	}
}

func azureDuty(t *testing.T, name string) platform.Duty {
	for _, duty := range (platform.Azure{}).Duties() {
		if duty.Name == name {
			return duty
		}
	}
	t.Fatalf("there is no duty to %s", name)
	return platform.Duty{}
}

func TestAzureIsToldThatTheMachineIsReadyForItsCurrentGoal(t *testing.T) {
	s := platformtest.Azure(platformtest.Example(nil))
	delete(s.Servers, platformtest.Metadata) // it needs neither that nor a seed
	var changed atomic.Bool
	azureSpoil(s, platformtest.AzureWire, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPost && !changed.Swap(true) {
			s.NewGoal()
		}
		return false
	})
	report, m := azureDuty(t, "report ready"), s.Machine(t)
	if err := report.Run(t.Context(), m, platform.Node{}); err == nil || s.Reports() != 0 {
		t.Fatalf("a report on an old goal gave %v, and counted %d times", err, s.Reports())
	}
	if err := report.Run(t.Context(), m, platform.Node{}); err != nil || s.Reports() != 1 {
		t.Fatalf("the next gave %v, and counted %d times", err, s.Reports())
	}
}

// An azureWatch runs the duty in a synctest bubble, so it reaches the stand-in with no socket.
type azureWatch struct {
	*platformtest.AzureStandIn
	requests atomic.Int32
	notices  chan platform.Notice
	ended    chan error
}

func (w *azureWatch) RoundTrip(r *http.Request) (*http.Response, error) {
	w.requests.Add(1)
	answer := httptest.NewRecorder()
	w.Servers[r.URL.Host+":80"].ServeHTTP(answer, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return answer.Result(), nil
}

func azureWatching(t *testing.T, s *platformtest.AzureStandIn) *azureWatch {
	w := &azureWatch{AzureStandIn: s, notices: make(chan platform.Notice, 1), ended: make(chan error, 1)}
	m := platform.Machine{HTTP: &http.Client{Transport: w}}
	node := platform.Node{Stop: func(n platform.Notice) { w.notices <- n }}
	duty := azureDuty(t, "watch for eviction")
	go func(ctx context.Context) { w.ended <- duty.Run(ctx, m, node) }(t.Context())
	synctest.Wait()
	return w
}

// after returns the notice that has come by then, or an empty one.
func (w *azureWatch) after(pause time.Duration) (notice platform.Notice) {
	time.Sleep(pause)
	synctest.Wait()
	if len(w.notices) > 0 {
		notice = <-w.notices
	}
	return notice
}

func TestAzureStopsASpotNodeOnlyForItsOwnEviction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := platformtest.Azure(platformtest.Example(nil))
		s.EventsDelay = 2 * time.Minute
		s.Schedule("Preempt", "Platform", 0, s.Name) // which ended its last boot
		s.Schedule("Preempt", "Platform", time.Hour, "node-10")
		for _, kind := range []string{"Freeze", "Reboot", "Redeploy"} {
			s.Schedule(kind, "Platform", time.Hour, s.Name)
		}
		w := azureWatching(t, s)
		if got := w.after(s.EventsDelay); got.Why != "" || w.requests.Load() != 2 {
			t.Fatalf("got %+v after %d requests", got, w.requests.Load())
		}
		s.Preempt()
		if got := w.after(time.Second); !strings.Contains(got.Why, "evicting") || got.Within != 29*time.Second {
			t.Fatalf("got %+v", got)
		}
		if err := <-w.ended; err != nil {
			t.Error(err)
		}
	})
}

func TestAzureStopsANodeWhoseEvictionHasAlreadyStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := azureWatching(t, platformtest.Azure(platformtest.Example(nil)))
		w.Schedule("Preempt", "Platform", 0, "NODE-1")
		if got := w.after(time.Second); got.Within != 5*time.Second {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAzureStopsAScaleSetsNodeThatIsDeletedAndSeldomAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := platformtest.Azure(platformtest.Example(nil))
		s.Priority, s.Name, s.ComputerName, s.ScaleSet = "Regular", "pool_10", "pool00000a", "pool"
		w := azureWatching(t, s)
		s.Schedule("Terminate", "User", 5*time.Minute, s.Name)
		if got := w.after(30 * time.Second); got.Within != 270*time.Second || w.requests.Load() != 3 {
			t.Errorf("got %+v after %d requests", got, w.requests.Load())
		}
		if s.Events()[0].Status != "Scheduled" {
			t.Error("it gave up its notice")
		}
	})
}

func TestAzureIsNotPolledByAnOrdinaryMachine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := platformtest.Azure(platformtest.Example(nil))
		s.Priority = ""
		if w := azureWatching(t, s); len(w.ended) == 0 || <-w.ended != nil || s.Watched() {
			t.Error("the duty did not just end")
		}
	})
}

func TestAzureDoesNotHoldAnOwnersRestartBecauseTheNodeWatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := azureWatching(t, platformtest.Azure(platformtest.Example(nil)))
		w.Schedule("Reboot", "Platform", time.Hour, w.Name)
		w.Schedule("Reboot", "User", time.Hour, w.Name, "node-2")
		w.Schedule("Reboot", "User", time.Hour, "node-2")
		w.Schedule("Reboot", "User", time.Hour, w.Name)
		got := w.after(10 * time.Second).Why
		for _, e := range w.Events() {
			got += e.Status + " "
		}
		if got != "Scheduled Scheduled Scheduled Started " {
			t.Errorf("got %s", got)
		}
	})
}

func TestAzuresWatchOutlastsAFewFailuresAndReportsMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := platformtest.Azure(platformtest.Example(nil))
		var failures atomic.Int32
		azureSpoil(s, platformtest.Metadata, func(w http.ResponseWriter, _ *http.Request) bool {
			if failures.Add(-1) < 0 {
				return false
			}
			w.WriteHeader(http.StatusTooManyRequests)
			return true
		})
		w := azureWatching(t, s)
		for _, n := range []int32{9, 9, 10} {
			failures.Store(n)
			w.after(15 * time.Second)
			if hasEnded := len(w.ended) > 0; hasEnded != (n == 10) {
				t.Fatalf("after %d failures it has ended: %t", n, hasEnded)
			}
		}
		if err := <-w.ended; err == nil {
			t.Error("it ended as if it were done")
		}
	})
}
