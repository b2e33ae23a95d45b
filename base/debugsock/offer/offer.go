// Package offer passes the metrics of PID 1's children to it, through Unix sockets that only root can reach.
package offer

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/keelson-os/keelson/base/layout"
)

func socket(process string) string { return filepath.Join(layout.ProfileSockets, process+".metrics") }

// Serve offers this process's metrics, in the background: those with one of the prefixes, and the Go runtime's.
func Serve(ctx context.Context, gatherer prometheus.Gatherer, prefixes ...string) error {
	path := socket(os.Args[0])
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			for _, family := range Own(gatherer, prefixes...) {
				if _, err := protodelim.MarshalTo(conn, family); err != nil {
					break
				}
			}
			conn.Close()
		}
	}()
	return nil
}

// Own returns what [Serve] would offer. Processes of one binary all register each other's metrics, which is why they pick.
func Own(gatherer prometheus.Gatherer, prefixes ...string) []*dto.MetricFamily {
	families, _ := gatherer.Gather() // what it could gather is still of use
	return slices.DeleteFunc(families, func(f *dto.MetricFamily) bool {
		return !slices.ContainsFunc(
			slices.Concat(prefixes, []string{"go_goroutines", "go_memstats_heap_", "process_"}),
			func(p string) bool { return strings.HasPrefix(f.GetName(), p) },
		)
	})
}

// From returns what a process offers.
func From(ctx context.Context, process string) (families []*dto.MetricFamily, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket(process))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for in := bufio.NewReader(conn); ; {
		family := &dto.MetricFamily{}
		if err := (protodelim.UnmarshalOptions{MaxSize: -1}).UnmarshalFrom(in, family); errors.Is(err, io.EOF) {
			return families, nil
		} else if err != nil {
			return nil, err
		}
		families = append(families, family)
	}
}
