package rig

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
)

// Payload is how the page begins that the pods of pair.yaml serve.
const Payload = "plaintext\nplaintext\n"

// StartPair starts a controller and a worker that run the pods "left", "right" and "other" of pair.yaml.
func (c Cluster) StartPair(t testing.TB) {
	t.Helper()
	c.Run(t, c.Up("--workers", "1")...)
	c.RunPair(t)
}

// RunPair runs those pods on a controller and a worker that are up.
func (c Cluster) RunPair(t testing.TB) {
	t.Helper()
	c.AllowPrivileges(t)
	c.ImportBusybox(t)
	c.ApplyTestdata(t, "pair.yaml")
	c.AwaitPods(t, "left", "right", "other")
}

// NodeDialer connects to a port of a node, from the gateway of its LAN.
func (c Cluster) NodeDialer(t testing.TB, node string, port int) func(context.Context) (net.Conn, error) {
	t.Helper()
	return c.Dialer(t, net.JoinHostPort(c.Named(t, node).Host.Addr().String(), strconv.Itoa(port)))
}

// AwaitPage waits until a server answers with [Payload].
func (c Cluster) AwaitPage(t testing.TB, dial func(context.Context) (net.Conn, error)) {
	t.Helper()
	c.awaitPage(t, dial, "http://page.test/")
}

// AwaitPageAt is [Cluster.AwaitPage] for a URL that the host can reach.
func (c Cluster) AwaitPageAt(t testing.TB, url string) {
	t.Helper()
	c.awaitPage(t, nil, url)
}

func (c Cluster) awaitPage(t testing.TB, dial func(context.Context) (net.Conn, error), url string) {
	t.Helper()
	graphtest.Eventually(t, c.Patience, func() error {
		page, err := GetThrough(t.Context(), dial, url)
		if err == nil && !strings.HasPrefix(page, Payload) {
			return fmt.Errorf("the page is %.100q", page)
		}
		return err
	})
}

// AwaitReach waits until a pod gets a page from just those addresses and ports that it should.
func (c Cluster) AwaitReach(t testing.TB, pod string, want map[string]bool) {
	t.Helper()
	var script strings.Builder
	for target := range want {
		fmt.Fprintf(&script, "(timeout 8 wget -qO /dev/null http://%s/ 2>/dev/null && echo '%[1]s') &\n", target)
	}
	graphtest.Eventually(t, c.Patience, func() error {
		out, err := c.Try(t.Context(), "kubectl", "exec", pod, "--", "sh", "-c", script.String()+"wait")
		if err != nil {
			return err
		}
		reached := strings.Fields(out)
		for target, should := range want {
			if slices.Contains(reached, target) != should {
				return fmt.Errorf("%s should reach %v, and reaches %v", pod, want, reached)
			}
		}
		return nil
	})
}

// Exchange has the pod "left" fetch the page of "right", and ping it with packets of full size, at each address.
func (c Cluster) Exchange(t testing.TB, mtu int) {
	t.Helper()
	Equal(t, "a pod's MTU", c.Shell(t, "left", "cat /sys/class/net/eth0/mtu"), strconv.Itoa(mtu))
	for _, address := range c.PodAddresses(t, "right") {
		headers := 48
		if netip.MustParseAddr(address).Is4() {
			headers = 28
		}
		script := fmt.Sprintf("ping -c 1 -W 30 -s %d %s >/dev/null && wget -qO- http://%s/ | grep -c plaintext",
			mtu-headers, address, net.JoinHostPort(address, "8080"))
		c.AwaitShell(t, "left", script, "10000")
	}
}

// Frames returns the LAN's frames while do runs.
func (c Cluster) Frames(t testing.TB, do func()) (frames [][]byte) {
	t.Helper()
	c.WatchFrames(t, func(frame []byte) { frames = append(frames, slices.Clone(frame)) }, do)
	return frames
}

// WatchFrames shows each of the LAN's frames to see, in another goroutine, while do runs.
func (c Cluster) WatchFrames(t testing.TB, see func(frame []byte), do func()) {
	t.Helper()
	tap, err := c.Local(t).Capture(t.Context())
	check(t, err)
	var reading sync.WaitGroup
	reading.Go(func() {
		for buf := make([]byte, 1<<16); ; {
			size, err := tap.Read(buf)
			if err != nil {
				return
			}
			see(buf[:size])
		}
	})
	defer reading.Wait()
	defer tap.Close()
	do()
}

// InTheClear reports whether one of the frames shows [Payload].
func InTheClear(frames [][]byte) bool {
	return slices.ContainsFunc(frames, func(frame []byte) bool { return bytes.Contains(frame, []byte(Payload)) })
}
