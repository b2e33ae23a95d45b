// Package nfslocks runs rpcbind and rpc.statd, without which NFS version 3 cannot lock files. Version 4 needs neither.
//
// They start when mount.nfs first asks for them, which it does by running start-statd.
package nfslocks

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process"
)

// Starter is the name under which init's program calls [Ask].
const Starter = "/usr/sbin/start-statd"

const name = "nfs-locks"

// Offered says that mount.nfs gets the daemons if it asks.
type Offered struct{}

// Locks is what the service needs.
type Locks struct {
	Reaper *process.Reaper
	Logs   *logs.Store
	// After are the data partition, the node's host name, by which servers know its locks, and the firewall.
	After   []graph.Key
	Offered *graph.Value[Offered]
}

// Service returns the service "nfs-locks".
func (l Locks) Service() graph.Service {
	return graph.Service{
		Name:        name,
		Description: "Runs rpcbind and rpc.statd once an NFSv3 volume needs them",
		Reason:      reason.VolumeHelperFailed,
		Needs:       l.After,
		Provides:    graph.Keys(l.Offered),
		Run:         l.run,
	}
}

func (l Locks) run(ctx context.Context) error {
	listener, err := process.Listen(layout.NFSLocksSocket)
	if err != nil {
		return err
	}
	defer listener.Close()
	l.Offered.Provide(ctx, Offered{})
	if !mayHoldLocks(layout.NFSLockRecords) {
		if err := process.AwaitCaller(ctx, listener); err != nil {
			return err
		}
	}
	if err := makeDirs(); err != nil {
		return err
	}
	rpcbind := daemon("rpcbind", "-f", "-w") // -w keeps what the kernel has registered across a restart
	rpcbind.Notifies = true
	statd := daemon("rpc.statd", "--foreground", "--no-syslog", "--port", strconv.Itoa(layout.NFSStatusPort))
	return rpcbind.Run(ctx, l.Reaper, l.Logs, func(ctx context.Context, _ int) error {
		return statd.Run(ctx, l.Reaper, l.Logs, func(ctx context.Context, pid int) error {
			graph.RunsAs(ctx, pid)
			return listener.Close() // mount.nfs then waits for rpc.statd to answer
		})
	})
}

func daemon(args ...string) process.Daemon {
	spec := process.Spec{Path: filepath.Join(layout.Bin, args[0]), Args: args, Cgroup: name}
	return process.Daemon{Spec: spec, Log: name}
}

// mayHoldLocks reports whether a server may hold locks for this node. It keeps those of an earlier boot until rpc.statd
// tells it of the reboot, even if no pod here ever mounts it again.
func mayHoldLocks(records string) bool {
	servers, _ := filepath.Glob(filepath.Join(records, "sm*", "*")) // the pattern is valid
	return len(servers) > 0
}

// makeDirs makes the daemons' directories. rpc.statd runs as the user who owns its own.
func makeDirs() error {
	records := layout.NFSLockRecords
	for _, dir := range []string{layout.RPCBindState, records, records + "/sm", records + "/sm.bak"} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		if err := os.Lchown(dir, layout.RPCUser, layout.RPCUser); err != nil {
			return err
		}
	}
	return nil
}

// Ask has the service start the daemons, and returns when it has.
func Ask() {
	conn, err := new(net.Dialer).DialContext(context.Background(), "unix", layout.NFSLocksSocket)
	if err != nil {
		fmt.Fprintf(os.Stderr, "ask the service %s to start rpc.statd: %v\n", name, err)
		return
	}
	defer conn.Close()
	_, _ = io.Copy(io.Discard, conn) // the answer is that the service hangs up
}
