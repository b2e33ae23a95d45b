package hosts

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
)

func TestTheFileFollowsTheAddressAndRestartsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "hosts")
		names, namesService := graphtest.Given("names", Names{Host: "a", Loopback: []string{"api", "a.node"}})
		peers, peersService := graphtest.Given("peers", Peers{
			"c.node": netip.MustParseAddr("192.0.2.3"),
			"b.node": netip.MustParseAddr("192.0.2.2"),
		})
		address, addressService := graphtest.Given("address", netip.MustParseAddr("192.0.2.1"))
		provideAddress := addressService.Run
		addressService.Run = func(ctx context.Context) error {
			time.Sleep(time.Minute)
			return provideAddress(ctx)
		}
		var starts atomic.Int32
		written := NewOutputs().Written
		user := graph.Service{Name: "user", Needs: graph.Keys(written), Run: func(context.Context) error {
			starts.Add(1)
			return nil
		}}
		service := Service(path, names, address, peers, written)
		graphtest.Run(t, namesService, peersService, addressService, user, service)

		for _, own := range []string{"127.0.0.1", "192.0.2.1"} {
			time.Sleep(40 * time.Second)
			want := "127.0.0.1 localhost api a.node\n::1 localhost\n" + own + " a\n192.0.2.2 b.node\n192.0.2.3 c.node\n"
			if got, _ := os.ReadFile(path); string(got) != want {
				t.Errorf("got:\n%swant:\n%s", got, want)
			}
		}
		if starts.Load() != 1 {
			t.Errorf("what needs the file was started %d times", starts.Load())
		}
	})
}
