// Package lifecycle is what "keelson up", "down" and "vm" do. It keeps two things in step: the machines of a local
// cluster, which package localcluster runs, and the home's record of the nodes on them.
//
// Whatever changes either holds the home's lock. Each step can be repeated, so the next command finishes what an
// interrupted one has begun.
package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"time"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

const (
	// DriverVariable is the environment variable that names the driver of new clusters.
	DriverVariable = "KEELSON_DRIVER"
	// IsolatedVariable is the environment variable that, set to 1, isolates every cluster that is started.
	IsolatedVariable = "KEELSON_ISOLATED"
)

// Dir returns the directory of a home's machines.
func Dir(home state.Home) string { return home.Path("local") }

// Open returns the home's machines, or a [state.ErrNoCluster] if it has none. It takes no lock.
func Open(home state.Home) (*localcluster.Cluster, error) {
	machines, err := openDir(Dir(home))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, noMachines(home)
	}
	return machines, err
}

func noMachines(home state.Home) error {
	return fmt.Errorf(`%w of local machines in %s; start one with "keelson up"`, state.ErrNoCluster, home)
}

func openDir(dir string) (*localcluster.Cluster, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return localcluster.Open(dir, self)
}

// openLocked reads the machines under the home's lock, so that what is saved later leaves none of them out.
func openLocked(home state.Home) (machines *localcluster.Cluster, unlock func(), err error) {
	if !localcluster.Exists(Dir(home)) { // locking would create the home
		return nil, nil, noMachines(home)
	}
	unlock, err = home.Lock()
	if err != nil {
		return nil, nil, err
	}
	machines, err = Open(home)
	if err != nil {
		unlock()
		return nil, nil, err
	}
	return machines, unlock, nil
}

// lockEmpty locks a home that has been seen to have no machines, and checks that it still has none.
func lockEmpty(home state.Home) (unlock func(), err error) {
	unlock, err = home.Lock()
	if err != nil {
		return nil, err
	}
	if localcluster.Exists(Dir(home)) {
		unlock()
		return nil, errors.New("a cluster has been made meanwhile; run the command again")
	}
	return unlock, nil
}

// ServeNetwork is the process of the virtual network of the machines in dir.
func ServeNetwork(ctx context.Context, dir string) error {
	machines, err := openDir(dir)
	if err != nil {
		return err
	}
	return machines.ServeLAN(ctx)
}

// Isolate cuts the local cluster off from every other network, for good.
func Isolate(_ context.Context, cluster conn.Cluster) error {
	machines, unlock, err := openLocked(cluster.Home)
	if err != nil {
		return err
	}
	defer unlock()
	return startNetwork(machines, true)
}

func isolatedByEnvironment() (bool, error) {
	value := os.Getenv(IsolatedVariable)
	isolated, err := strconv.ParseBool(cmp.Or(value, "0"))
	if err != nil {
		return false, fmt.Errorf("%s is %q, and must be 1 or 0", IsolatedVariable, value)
	}
	return isolated, nil
}

// startNetwork starts the network unless it runs, or restarts it to isolate it. Isolation is never taken back.
func startNetwork(machines *localcluster.Cluster, isolate bool) error {
	if isolate && !machines.Isolated {
		machines.Isolated = true
		if err := machines.Save(); err != nil {
			return err
		}
		if err := machines.StopLAN(); err != nil {
			return err
		}
	}
	return machines.StartLAN()
}

// powerOn turns a machine on, unless it is. Its hardware clock shows clock, or with zero the host's time.
func powerOn(ctx context.Context, u ui.UI, m *localcluster.Machine, memoryMiB int, clock time.Time) error {
	return m.Start(ctx, driver.Options{
		MemoryMiB: memoryMiB,
		Clock:     clock,
		Say:       func(text string) { u.Progress(m.Name + ": " + text) },
	})
}
