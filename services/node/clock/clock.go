// Package clock keeps the system clock right, by NTP. Without a time server it follows the controllers' clocks. No
// other service waits for the time to be right.
package clock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/beevik/ntp"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/node/platform"
)

const (
	// fallbackServer is used when neither the configuration nor DHCP names one.
	fallbackServer = "time.cloudflare.com"
	// pollEvery is how often a time server that answers is asked.
	pollEvery = 256 * time.Second
	// watchEvery is how often the clock is checked for a jump, such as after a virtual machine was paused.
	watchEvery = 10 * time.Second
	// An offset beyond maxSlew is stepped; a step beyond largeStep begins an epoch.
	maxSlew   = 400 * time.Millisecond
	largeStep = time.Minute
	// Without a time server, a node compares its time with the controllers' at least every followEvery, and steps to
	// theirs if it is further off than the tolerance.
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
	// Lost says that the machine started without the time, and that no time server has told it since.
	Lost bool
}

// Controllers tells how far the clocks of the cluster's controllers are ahead of this one.
type Controllers interface {
	ClockOffset(ctx context.Context) (time.Duration, error)
}

// Clock is the service "clock".
type Clock[C Controllers] struct {
	Adjuster Adjuster
	// Floor is the earliest that the time can be: the image's build time.
	Floor time.Time

	Network     *graph.Value[uplink.Leases]
	Settings    *graph.Value[config.Time]
	Controllers *graph.Value[C]
	Epoch       *graph.Value[Epoch]
	State       *graph.Value[State]
}

// Service returns the service. It provides its values at once, before any time server has answered.
func (c Clock[C]) Service() graph.Service {
	return graph.Service{
		Name:        "clock",
		Description: "Keeps the clock right by NTP",
		Watches:     graph.Keys(c.Network, c.Settings, c.Controllers),
		Provides:    graph.Keys(c.Epoch, c.State),
		Run:         c.run,
	}
}

func (c Clock[C]) run(ctx context.Context) error {
	behind := time.Until(c.Floor)
	if behind > 0 {
		graph.Log(ctx).Warn("the clock is before the image's build time; stepping to it", "step", behind)
		if err := c.Adjuster.Step(behind); err != nil {
			return err
		}
	}
	c.Epoch.Provide(ctx, Epoch{})
	c.State.Provide(ctx, State{Unsynchronised: "no time server has been asked yet", Lost: behind > 0})
	return c.keepTime(ctx, behind > 0)
}

func (c Clock[C]) keepTime(ctx context.Context, lost bool) error {
	backoff := retry.Backoff{First: 2 * time.Second, Max: followEvery}
	everSynchronised := false
	lastFailure := ""
	var limits paces
	for ctx.Err() == nil {
		settings, err := c.Settings.Wait(ctx)
		if err != nil {
			return err
		}
		network, err := c.Network.Wait(ctx)
		if err != nil {
			return err
		}
		servers := chooseServers(settings.Servers, network.Merged.TimeServers)
		limits = limits.of(servers)
		err = c.synchronise(ctx, servers, limits)
		if err == nil {
			everSynchronised, lastFailure = true, ""
			c.State.Provide(ctx, State{})
			c.wait(ctx, pollEvery, settings.Servers)
			continue
		}
		if err.Error() != lastFailure { // only so that the log is not flooded
			lastFailure = err.Error()
			graph.Log(ctx).Warn(lastFailure)
		}
		// A node that has had the time from a server knows better than the others.
		if !everSynchronised {
			if err := c.followControllers(ctx); err != nil {
				return err
			}
		}
		c.State.Provide(ctx, State{Unsynchronised: lastFailure, Lost: lost && !everSynchronised})
		c.wait(ctx, backoff.Next(), settings.Servers)
	}
	return nil
}

// wait returns after the pause, or sooner if the configured servers change or the clock jumps.
func (c Clock[C]) wait(ctx context.Context, pause time.Duration, servers []string) {
	ctx, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	go func() {
		awaitJump(ctx)
		cancel()
	}()
	for settings := range c.Settings.Watch(ctx) {
		if !slices.Equal(settings.Servers, servers) {
			return
		}
	}
}

// awaitJump returns when the wall clock has moved against the monotonic clock, or when ctx ends.
func awaitJump(ctx context.Context) {
	began := time.Now()
	for retry.Sleep(ctx, watchEvery) {
		if hasJumped(began) {
			return
		}
	}
}

func hasJumped(since time.Time) bool {
	byWallClock := time.Now().Round(0).Sub(since) // Round drops the monotonic reading
	return (byWallClock - time.Since(since)).Abs() > tolerance
}

// chooseServers prefers the configured time servers to those that DHCP offers.
func chooseServers(configured, offered []string) []string {
	switch {
	case len(configured) > 0:
		return configured
	case len(offered) > 0:
		return offered
	default:
		return []string{fallbackServer}
	}
}

// synchronise sets the clock by the first of the servers that gives a usable answer.
func (c Clock[C]) synchronise(ctx context.Context, servers []string, limits paces) error {
	var errs []error
	for _, server := range servers {
		err := limits[server].check()
		if err == nil {
			err = c.setBy(ctx, server, limits[server])
			limits[server].note(err)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil || errors.Is(err, errStillGood) {
			return nil
		}
		errs = append(errs, fmt.Errorf("ask %s for the time: %w", server, err))
	}
	return errors.Join(errs...)
}

func (c Clock[C]) setBy(ctx context.Context, server string, limit *pace) error {
	offset, err := measure(ctx, server, limit)
	if err != nil {
		return err
	}
	if time.Now().Add(offset).Before(c.Floor) {
		return errors.New("its time is before this image was built")
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	graph.Describe(ctx, "follows "+server)
	if offset.Abs() <= maxSlew {
		return c.Adjuster.Slew(offset)
	}
	return c.step(ctx, offset, server)
}

// followControllers steps to the controllers' time if that is far off. It is no error if they cannot be asked.
func (c Clock[C]) followControllers(ctx context.Context) error {
	controllers, ok := c.Controllers.Peek(ctx)
	if !ok {
		return nil
	}
	offset, err := controllers.ClockOffset(ctx)
	if err == nil && offset.Abs() > tolerance && time.Now().Add(offset).After(c.Floor) {
		graph.Describe(ctx, "follows the controllers")
		return c.step(ctx, offset, "the controllers")
	}
	return nil
}

func (c Clock[C]) step(ctx context.Context, offset time.Duration, source string) error {
	graph.Log(ctx).Info("stepping the clock", "step", offset, "server", source)
	if err := c.Adjuster.Step(offset); err != nil {
		return err
	}
	if offset.Abs() > largeStep {
		c.Epoch.Provide(ctx, Epoch{})
	}
	return nil
}

// measure returns how far a server's clock is ahead of this one.
func measure(ctx context.Context, server string, limit *pace) (time.Duration, error) {
	if server == platform.HyperVClock {
		return measureHyperV("/")
	}
	reply, err := ntp.QueryWithOptions(server, ntp.QueryOptions{
		Timeout: 3 * time.Second,
		Dialer:  func(_, hostPort string) (net.Conn, error) { return limit.dial(ctx, hostPort) },
	})
	if err != nil {
		return 0, err
	}
	if reply.IsKissOfDeath() { // whose timestamps mean nothing
		return 0, kiss{code: reply.KissCode, poll: reply.Poll}
	}
	// The offset is uncertain by half the round trip, which a busy boot inflates.
	if reply.RTT > 2*maxSlew && reply.ClockOffset.Abs() < reply.RTT {
		return 0, fmt.Errorf("the answer took %s, too long to trust", reply.RTT)
	}
	return reply.ClockOffset, reply.Validate()
}
