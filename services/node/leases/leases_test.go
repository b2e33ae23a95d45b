package leases

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/network/dhcp"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/services/node/clock"
)

func TestADamagedFileIsReplacedAndANewerOneIsLeft(t *testing.T) {
	for content, isLeft := range map[string]bool{
		`{"format": "keelson-lea`:                                  false,
		`{"format": "keelson-leases", "version": 2, "content": 7}`: true,
	} {
		synctest.Test(t, func(t *testing.T) {
			mounted, mountedService := graphtest.Given("state", true)
			names, namesService := graphtest.Given("names", hosts.Names{})
			now, clockService := graphtest.Given("clock", clock.State{})
			path := filepath.Join(t.TempDir(), "leases.json")
			if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
			k := Keeper{Path: path, Memory: dhcp.NewMemory(), Mounted: mounted, Names: names, Clock: now}
			g := graphtest.Run(t, mountedService, namesService, clockService, k.Service())
			k.Memory.Restore([]dhcp.Record{{Link: "nic", Address: netip.MustParseAddr("192.0.2.9")}})
			synctest.Wait()

			all, _ := g.Statuses()
			if s, _ := graph.Find(all, "leases"); s.State != graph.Running {
				t.Errorf("the service is %+v", s)
			}
			data, _ := os.ReadFile(path)
			records, _ := format.Decode(data)
			if isLeft && string(data) != content || !isLeft && len(records) != 1 {
				t.Errorf("%s has become %s", content, data)
			}
		})
	}
}
