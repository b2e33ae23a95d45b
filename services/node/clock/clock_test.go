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
	g, stepped, _ = run(t, floor, others, server.LocalAddr().String())
	return g, stepped, offsets
}

// run runs a clock, and a service that needs its epoch. It passes on the clock's states.
func run(t *testing.T, floor time.Time, others ahead, servers ...string) (*graph.Graph, steps, <-chan clock.State) {
	t.Helper()
	network, networkService := graphtest.Given("network", uplink.Leases{Merged: uplink.State{TimeServers: servers}})
	settings, settingsService := graphtest.Given("settings", config.Time{})
	stepped, states := make(steps, 10), make(chan clock.State, 100)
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
		Name:    "user",
		Needs:   graph.Keys(c.Epoch),
		Watches: graph.Keys(c.State),
		Run: func(ctx context.Context) error {
			graph.Ready(ctx)
			for state := range c.State.Watch(ctx) {
				states <- state
			}
			return nil
		},
	}
	return graphtest.Run(t, networkService, settingsService, controllersService, c.Service(), user), stepped, states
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

// kisser is a time server that answers every question with a kiss-o'-death, and tells of each.
func kisser(t *testing.T, code string) (address string, asked <-chan struct{}) {
	t.Helper()
	server, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort("127.0.0.1:0")))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	questions := make(chan struct{}, 100)
	go func() {
		for buf := make([]byte, 512); ; {
			n, from, err := server.ReadFrom(buf)
			if err != nil {
				return
			}
			questions <- struct{}{}
			reply := lan.AnswerNTP(buf[:n], time.Now())
			reply[0] |= 0xc0 // not synchronised
			reply[1] = 0     // the stratum
			copy(reply[12:16], code)
			_, _ = server.WriteTo(reply, from)
		}
	}()
	return server.LocalAddr().String(), questions
}

func TestAServerThatSendsAKissOfDeathIsLeftAlone(t *testing.T) {
	rate, askedRate := kisser(t, "RATE")
	deny, askedDeny := kisser(t, "DENY")
	starting, askedStarting := kisser(t, "INIT") // which asks nothing of a client
	run(t, time.Time{}, 0, rate, deny, starting)
	<-askedStarting
	<-askedStarting
	if len(askedRate) != 1 || len(askedDeny) != 1 {
		t.Errorf("in two rounds, RATE was heard %d times and DENY %d times", len(askedRate), len(askedDeny))
	}
}

func TestAClockThatWasBeforeTheBuildCountsAsLost(t *testing.T) {
	starting, _ := kisser(t, "INIT")
	for floor, want := range map[time.Duration]bool{time.Hour: true, -time.Hour: false} {
		_, _, states := run(t, time.Now().Add(floor), 0, starting)
		if state := <-states; state.Lost != want {
			t.Errorf("with the build in %s, the state is %+v", floor, state)
		}
	}
}
