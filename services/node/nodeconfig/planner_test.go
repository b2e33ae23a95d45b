package nodeconfig

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

func TestThePlatformsNetworkComesBeforeAnIdentityAndOutlastsItsService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, instance := NewOutputs(), platform.NewOutputs().Instance
		self := graph.NewValue[*identity.Identity]("identity")
		seed, seedService := graphtest.Given("seed", identity.Search{})
		early := bootinfo.Info{Network: config.Network{Search: []string{"own.test"}}}
		info, infoService := graphtest.Given("boot info", early)
		var hand context.Context
		graphtest.Run(t, seedService, infoService, out.Service(self, seed, info, instance, new(logs.Store)),
			graph.Service{Name: "values", Provides: graph.Keys(self, instance), Run: func(ctx context.Context) error {
				hand = ctx
				return nil
			}},
			graph.Service{Name: "network", Watches: graph.Keys(out.Network), Run: func(ctx context.Context) error {
				check := func(want string) {
					synctest.Wait()
					plan, _ := out.Network.Peek(ctx)
					if got := fmt.Sprint(plan.Search, plan.Platform.Search, plan.TimeServers); got != want {
						t.Errorf("the plan has %s, want %s", got, want)
					}
				}
				check("[own.test] [] []")
				instance.Provide(hand, platform.Instance{
					Network:     config.Network{Search: []string{"platform.test"}},
					TimeServers: []string{"time.test"},
				})
				check("[own.test] [platform.test] [time.test]")
				instance.Withdraw(hand, nil)
				check("[own.test] [platform.test] [time.test]")
				return nil
			}})
		time.Sleep(time.Second)
	})
}
