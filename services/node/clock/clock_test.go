package clock_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/node/clock"
)

// steps records how the clock would be stepped.
type steps chan time.Duration

func (s steps) Step(offset time.Duration) error { s <- offset; return nil }
func (steps) Slew(time.Duration) error          { return nil }

// ahead are controllers whose clocks are.
type ahead time.Duration

func (a ahead) ClockOffset(context.Context) (time.Duration, error) { return time.Duration(a), nil }

// start runs a clock whose time server answers once, when it is sent an offset.
func start(t *testing.T, floor time.Time, others ahead) (g *graph.Graph, stepped steps, answer chan<- time.Duration) {
	t.Helper()
	server, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort("127.0.0.1:0")))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	offsets := make(chan time.Duration, 1)
	go func() {
		for buf := make([]byte, 512); ; {
			n, from, err := server.ReadFrom(buf)
			if err != nil {
				return
			}
			if len(offsets) > 0 {
				_, _ = server.WriteTo(lan.AnswerNTP(buf[:n], time.Now().Add(<-offsets)), from)
			}
		}
	}()
	network, networkService := graphtest.Given(
		"network",
		uplink.Leases{Merged: uplink.State{TimeServers: []string{server.LocalAddr().String()}}},
	)
	settings, settingsService := graphtest.Given("settings", config.Time{})
	stepped = make(steps, 10)
	controllers, controllersService := graphtest.Given("controllers", others)
	c := clock.Clock[ahead]{
		Controllers: controllers,
		Adjuster:    stepped,
		Floor:       floor,
		Network:     network,
		Settings:    settings,
		Epoch:       graph.NewValue[clock.Epoch]("epoch"),
		State:       graph.NewValue[clock.State]("state"),
	}
	user := graph.Service{
		Name:  "user",
		Needs: graph.Keys(c.Epoch),
		Run:   func(ctx context.Context) error { graph.Ready(ctx); return nil },
	}
	return graphtest.Run(t, networkService, settingsService, controllersService, c.Service(), user), stepped, offsets
}

func awaitUser(t *testing.T, g *graph.Graph, restarts int) {
	t.Helper()
	graphtest.Eventually(t, time.Minute, func() error {
		all, _ := g.Statuses()
		if s, _ := graph.Find(all, "user"); s.State != graph.Running || s.Restarts != restarts {
			return fmt.Errorf("the clock's user is %+v", s)
		}
		return nil
	})
}

func TestNothingWaitsForNTPAndALargeStepRestartsUsers(t *testing.T) {
	g, stepped, answer := start(t, time.Time{}, 0)
	awaitUser(t, g, 0)
	answer <- time.Hour
	if step := <-stepped; step.Round(time.Minute) != time.Hour {
		t.Errorf("the step is %s", step)
	}
	awaitUser(t, g, 1)
}

func TestTheClockIsNeverBeforeTheBuild(t *testing.T) {
	_, stepped, _ := start(t, time.Now().Add(48*time.Hour), 0)
	if step := <-stepped; step.Round(time.Hour) != 48*time.Hour {
		t.Errorf("the step is %s", step)
	}
}

func TestWithoutATimeServerItFollowsTheControllers(t *testing.T) {
	_, stepped, _ := start(t, time.Time{}, ahead(-time.Hour))
	if step := <-stepped; step != -time.Hour {
		t.Errorf("the step is %s", step)
	}
}
