// Init is PID 1 of a Keelson node. Started under another name, it is one of
// its own children. graph.go is the boot sequence: start there.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/keelson-os/keelson/base/console"
	"github.com/keelson-os/keelson/base/gctune"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/init/machine"
	"github.com/keelson-os/keelson/kernel/watchdog"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/node/crashes"
	"github.com/keelson-os/keelson/services/node/power"
	"github.com/keelson-os/keelson/services/node/udev"
	"github.com/keelson-os/keelson/services/workload/containerd"
	"github.com/keelson-os/keelson/services/workload/iscsi"
	"github.com/keelson-os/keelson/services/workload/kubernetes"
	"github.com/keelson-os/keelson/services/workload/nfslocks"
	"github.com/keelson-os/keelson/services/workload/volumecapture"
	"github.com/keelson-os/keelson/storage/bolt"
)

// node is what PID 1 has before any service runs.
type node struct {
	machine.Machine
	release release.Release
	logs    *logs.Store
	power   power.Switch
	view    *kubernetes.View

	watchdog *watchdog.Keeper
	// stayOnUntil gets at most one time, before which a node that has halted keeps its power on.
	stayOnUntil chan time.Time
}

func main() {
	switch {
	case os.Args[0] == etcd.Name:
		etcd.Main()
	case os.Args[0] == containerd.ProcessName:
		containerd.Main()
	case os.Args[0] == etcd.ExaminerName:
		etcd.ExaminerMain()
	case os.Args[0] == bolt.Examiner:
		bolt.Main()
	case os.Args[0] == volumecapture.Name:
		volumecapture.Main()
	case os.Args[0] == iscsi.Launcher:
		iscsi.Launch()
	case os.Args[0] == nfslocks.Starter:
		nfslocks.Ask()
	case os.Args[0] == layout.GoogleDiskName:
		udev.PrintGoogleDiskName()
	case power.IsCommand(os.Args[0]):
		power.Main()
	case os.Getpid() != 1:
		fmt.Fprintln(os.Stderr, "this program runs only as the first process of a Keelson machine")
	default:
		// Only a broken image gets here. The kernel panics at our exit, and restarts.
		fmt.Fprintf(os.Stderr, "keelson: %s%v\n", layout.ConsoleCannotStart, run())
	}
	os.Exit(1)
}

func run() error {
	process.DisregardSignals()
	m, err := machine.New()
	if err != nil {
		return err
	}
	n := node{Machine: m, logs: &logs.Store{}, power: power.NewSwitch(), view: kubernetes.NewView()}
	n.watchdog = watchdog.NewKeeper()
	n.stayOnUntil = make(chan time.Time, 1)
	if n.release, err = release.Read(layout.OSRelease); err != nil {
		return err
	}
	n.say("Keelson " + n.release.Version + " is starting")
	if !n.InNamespaces {
		if err := crashes.CopyTraceTo(crashes.TraceDevice); err != nil {
			n.say(err.Error())
		}
	}
	services, err := n.services()
	if err != nil {
		return err
	}
	g, err := graph.New(n.logs.Logger, services...)
	if err != nil {
		return err
	}
	go gctune.Follow(context.Background(), gctune.Heap)
	// PID 1 is alive while it is scheduled and its graph answers. What the graph says is of no account.
	go n.watchdog.Run(context.Background(), func() { g.Statuses() })
	n.view.Follow(context.Background(), g)
	go console.Narrate(context.Background(), n.view.Statuses, n.say)

	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		g.Run(ctx)
		close(stopped)
	}()
	request := <-n.power
	n.say(request.String())
	n.watchdog.BeginShutdown()
	stop()
	return n.halt(request, stopped)
}

// say tells the console, and the log "init".
func (n node) say(text string) {
	n.Console.Say(text)
	n.logs.Append("init", slog.LevelInfo, text)
}
