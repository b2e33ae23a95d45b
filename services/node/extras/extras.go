// Package extras runs the services that were added to an image when it was built.
package extras

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process"
)

// Prefix begins the names of these services, so that none can clash with one of Keelson's own.
const Prefix = "extra-"

const (
	// grace is how long a program has to exit after SIGTERM.
	grace = 5 * time.Second
	// steadyAfter is how long a program must have run to count as working.
	steadyAfter = time.Second
)

// A Program is one added service.
type Program struct {
	Name string `json:"name"`
	// Command begins with an absolute path. The program must stay in the foreground. If it exits with 0,
	// its work is done.
	Command     []string `json:"command"`
	Environment []string `json:"environment,omitempty"`
	// Dirs are made before it starts.
	Dirs []string `json:"folders,omitempty"`
}

// Format reads and writes the list of programs in the image.
var Format = atomicfile.Format[[]Program]{Name: "keelson-services", Version: 1}

// Services returns a service for each of the image's programs. Each starts once its needs are there, and is restarted
// like any other.
func Services(reaper *process.Reaper, store *logs.Store, needs ...graph.Key) ([]graph.Service, error) {
	programs, err := Format.Load(layout.ExtraServices)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var services []graph.Service
	for _, p := range programs {
		services = append(services, p.service(reaper, store, needs))
	}
	return services, err
}

// Runs reports whether one of the image's added services runs that program.
func Runs(path string) bool {
	programs, _ := Format.Load(layout.ExtraServices) // [Services] reports a list that cannot be read
	return slices.ContainsFunc(programs, func(p Program) bool { return p.Command[0] == path })
}

func (p Program) service(reaper *process.Reaper, store *logs.Store, needs []graph.Key) graph.Service {
	return graph.Service{
		Name:        Prefix + p.Name,
		Description: "Runs a program that was added to the image",
		Reason:      reason.ExtraServiceFailed,
		Needs:       needs,
		Run:         func(ctx context.Context) error { return p.run(ctx, reaper, store) },
	}
}

func (p Program) run(ctx context.Context, reaper *process.Reaper, store *logs.Store) error {
	for _, dir := range p.Dirs {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	spec := process.Spec{Path: p.Command[0], Args: p.Command, Env: p.Environment, Cgroup: Prefix + p.Name}
	child, err := reaper.StartLogged(spec, store, Prefix+p.Name)
	if err != nil {
		return err
	}
	graph.RunsAs(ctx, child.PID)
	defer context.AfterFunc(ctx, func() { child.Stop(grace) })()
	steady := time.AfterFunc(steadyAfter, func() { graph.Ready(ctx) })
	defer steady.Stop()
	if err := child.Wait(); err != nil && ctx.Err() == nil {
		return fmt.Errorf("%s %w", p.Command[0], err)
	}
	graph.RunsAs(ctx, 0)
	graph.Describe(ctx, "done")
	graph.Ready(ctx)
	return nil
}
