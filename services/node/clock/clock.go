// Package clock keeps the system clock right, by NTP. Nothing waits for it.
package clock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/beevik/ntp"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/uplink"
)

const (
	// fallbackServer is used when neither the configuration nor DHCP names one.
	fallbackServer = "time.cloudflare.com"
	pollEvery      = 256 * time.Second
	watchEvery     = 10 * time.Second
	// An offset beyond maxSlew is stepped; a step beyond largeStep begins an epoch.
	maxSlew   = 400 * time.Millisecond
	largeStep = time.Minute
	// Without a time server, a node steps to the controllers' time once it is so far from it, and looks every followEvery.
	tolerance   = 20 * time.Second
	followEvery = 30 * time.Second
)

// An Adjuster changes a clock.
type Adjuster interface {
	Step(offset time.Duration) error
	Slew(offset time.Duration) error
}

// An Epoch is a stretch of time without a large step. What holds timestamps,
// such as certificates, needs it, and so starts afresh after such a step.
type Epoch struct{}

// State says how good the time is.
type State struct {
	// Unsynchronised is why the clock is not known to be right, or "".
	Unsynchronised string
}

// Controllers are the cluster's.
type Controllers interface {
	ClockOffset(ctx context.Context) (time.Duration, error)
}

// Clock is the service "clock".
type Clock[C Controllers] struct {
	Adjuster Adjuster
	// Floor is the earliest that it can be: the image's build time.
	Floor time.Time

	Network     *graph.Value[uplink.Leases]
	Settings    *graph.Value[config.Time]
	Controllers *graph.Value[C]
	Epoch       *graph.Value[Epoch]
	State       *graph.Value[State]
}

// Service returns the service.
func (c Clock[C]) Service() graph.Service {
	return graph.Service{
		Name:     "clock",
		Watches:  graph.Keys(c.Network, c.Settings, c.Controllers),
		Provides: graph.Keys(c.Epoch, c.State),
		Run:      c.run,
	}
}

func (c Clock[C]) run(ctx context.Context) error {
	if behind := time.Until(c.Floor); behind > 0 {
		graph.Log(ctx).Warn("the clock is before the image's build time; stepping to it", "step", behind)
		if err := c.Adjuster.Step(behind); err != nil {
			return err
		}
	}
	c.Epoch.Provide(ctx, Epoch{})
	c.State.Provide(ctx, State{"no time server has been asked yet"})
	synchronised, said := false, ""
	for retry := time.Second; ctx.Err() == nil; {
		settings, err1 := c.Settings.Wait(ctx)
		network, err2 := c.Network.Wait(ctx)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		state, pause := State{}, pollEvery
		if err := c.synchronise(ctx, choose(settings.Servers, network.Merged.TimeServers)); err != nil {
			if err.Error() != said {
				graph.Log(ctx).Warn(err.Error())
			}
			retry = min(2*retry, followEvery)
			state, pause = State{err.Error()}, retry
			// One that has had the time from a server knows better than the others.
			if controllers, ok := c.Controllers.Peek(ctx); ok && !synchronised {
				if err := c.follow(ctx, controllers); err != nil {
					return err
				}
			}
		}
		synchronised, said = synchronised || state.Unsynchronised == "", state.Unsynchronised
		c.State.Provide(ctx, state)
		c.rest(ctx, pause, settings.Servers)
	}
	return nil
}

// rest is cut short by a change of the configured servers, and by a jump of the clock.
func (c Clock[C]) rest(ctx context.Context, pause time.Duration, servers []string) {
	ctx, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	go func() {
		for began := time.Now(); graph.Sleep(ctx, watchEvery); {
			// Round drops the monotonic reading, which no jump moves.
			if jump := time.Now().Round(0).Sub(began) - time.Since(began); jump.Abs() > tolerance {
				cancel()
			}
		}
	}()
	for settings := range c.Settings.Watch(ctx) {
		if !slices.Equal(settings.Servers, servers) {
			return
		}
	}
}

func choose(configured, offered []string) []string {
	switch {
	case len(configured) > 0:
		return configured
	case len(offered) > 0:
		return offered
	default:
		return []string{fallbackServer}
	}
}

func (c Clock[C]) synchronise(ctx context.Context, servers []string) error {
	var errs []error
	for _, server := range servers {
		offset, err := measure(server)
		if err == nil && time.Now().Add(offset).Before(c.Floor) {
			err = errors.New("its time is before this image was built")
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("ask %s for the time: %w", server, err))
			continue
		}
		graph.Describe(ctx, "follows "+server)
		if offset.Abs() <= maxSlew {
			return c.Adjuster.Slew(offset)
		}
		return c.step(ctx, offset, server)
	}
	return errors.Join(errs...)
}

func (c Clock[C]) follow(ctx context.Context, controllers C) error {
	if offset, err := controllers.ClockOffset(
		ctx,
	); err == nil && offset.Abs() > tolerance &&
		time.Now().Add(offset).After(c.Floor) {
		graph.Describe(ctx, "follows the controllers")
		return c.step(ctx, offset, "the controllers")
	}
	return nil
}

func (c Clock[C]) step(ctx context.Context, offset time.Duration, source string) error {
	graph.Log(ctx).Info("stepping the clock", "step", offset, "server", source)
	err := c.Adjuster.Step(offset)
	if err == nil && offset.Abs() > largeStep {
		c.Epoch.Provide(ctx, Epoch{})
	}
	return err
}

func measure(server string) (time.Duration, error) {
	reply, err := ntp.QueryWithOptions(server, ntp.QueryOptions{Timeout: 3 * time.Second})
	if err != nil {
		return 0, err
	}
	// The offset is uncertain by half the round trip, which a busy boot inflates.
	if reply.RTT > 2*maxSlew && reply.ClockOffset.Abs() < reply.RTT {
		return 0, fmt.Errorf("the answer took %s, too long to trust", reply.RTT)
	}
	return reply.ClockOffset, reply.Validate()
}
