// Package iscsi makes the node an iSCSI initiator, for the kubelet and for storage drivers that call iscsiadm.
//
// PID 1 holds the socket of Debian's iscsid, and starts that at the first call. It then runs until the node stops,
// since it mends the sessions whose connections break.
package iscsi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/services/node/extras"
	"github.com/keelson-os/keelson/services/node/identity"
)

// Launcher is the name under which init's program calls [Launch].
const Launcher = "iscsid"

const (
	name   = "iscsi"
	iscsid = layout.Bin + "/iscsid"
	// socket is where iscsiadm calls iscsid.
	socket = "@ISCSIADM_ABSTRACT_NAMESPACE"
	// logoutWithin bounds the wait for targets that may be gone.
	logoutWithin = 15 * time.Second
)

// Offered says that iscsiadm gets answers.
type Offered struct{}

// An Initiator is what the service needs.
type Initiator struct {
	Reaper   *process.Reaper
	Logs     *logs.Store
	Drivers  *graph.Value[*modules.Index]
	Identity *graph.Value[*identity.Identity]
	// Writable says that /etc/iscsi is.
	Writable graph.Key
	Offered  *graph.Value[Offered]
}

// Service returns the service "iscsi".
func (i Initiator) Service() graph.Service {
	return graph.Service{
		Name:        name,
		Description: "Names the iSCSI initiator, and runs iscsid once it is needed",
		Reason:      reason.VolumeHelperFailed,
		Needs:       graph.Keys(i.Drivers, i.Identity, i.Writable),
		Provides:    graph.Keys(i.Offered),
		StopTimeout: 2 * logoutWithin,
		Run:         i.run,
	}
}

func (i Initiator) run(ctx context.Context) error {
	if extras.Runs(iscsid) {
		i.Offered.Decline(ctx, "an added service runs iscsid")
		return nil
	}
	initiator, err := ensureSettings(layout.ISCSISettings, i.Identity.Get(ctx).MachineID)
	if err != nil {
		return err
	}
	listener, err := process.Listen(socket)
	if errors.Is(err, syscall.EADDRINUSE) {
		i.Offered.Decline(ctx, "a pod runs iscsid")
		return nil
	}
	if err != nil {
		return err
	}
	defer listener.Close()
	graph.Describe(ctx, initiator)
	i.Offered.Provide(ctx, Offered{})
	if !hasSessions() { // or else an earlier iscsid has left them
		if err := process.AwaitCaller(ctx, listener); err != nil {
			return err
		}
	}
	// An iscsiadm in a container could not load it.
	if err := i.Drivers.Get(ctx).Load("iscsi_tcp", "sd_mod"); err != nil {
		return err
	}
	return i.serve(ctx, listener)
}

// serve runs iscsid until ctx ends, and at a shutdown for as much longer as it takes to log out.
func (i Initiator) serve(ctx context.Context, listener *os.File) error {
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() {
		defer stop()
		if errors.Is(context.Cause(ctx), graph.ErrShutdown) && hasSessions() {
			i.logOut(serving)
		}
	})()
	daemon := process.Daemon{
		Spec: process.Spec{Path: layout.Init, Args: []string{Launcher}, Cgroup: name, Files: []*os.File{listener}},
		Log:  name,
	}
	return daemon.Run(serving, i.Reaper, i.Logs, func(ctx context.Context, pid int) error {
		graph.RunsAs(ctx, pid)
		return nil
	})
}

// logOut removes the targets' disks, which the kernel would otherwise try to flush as it restarts the machine.
func (i Initiator) logOut(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, logoutWithin)
	defer cancel()
	if _, err := i.Reaper.Run(ctx, nil, "iscsiadm", "--mode", "session", "--logout"); err != nil {
		graph.Log(ctx).Warn(err.Error())
	}
}

func hasSessions() bool {
	sessions, _ := os.ReadDir("/sys/class/iscsi_session") // it is not there until the module is loaded
	return len(sessions) > 0
}

// Launch becomes iscsid, and returns only if that fails. iscsid takes over the socket that is its descriptor 3 only if
// the environment has its process ID, which nobody knows before the process is there.
func Launch() {
	env := append(os.Environ(), "LISTEN_FDS=1", "LISTEN_PID="+strconv.Itoa(os.Getpid()))
	err := syscall.Exec(iscsid, []string{iscsid, "--foreground"}, env)
	fmt.Fprintf(os.Stderr, "start %s: %v\n", iscsid, err)
}
