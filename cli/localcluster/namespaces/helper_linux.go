package namespaces

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A helper is the keelson command in the outer namespaces, where it has root's rights over the node's users.
// Its first argument is one of these.
const (
	actionCreate  = "create"  // IMAGE, in the machine's directory
	actionMonitor = "monitor" // NAME MAC, in the machine's directory
	actionRemove  = "remove"  // DIRECTORY
)

// idsFormat is the line on its standard input that lets a helper begin. It has the node's IDs as the helper sees them.
const idsFormat = "users %d %d groups %d %d\n"

// run runs a helper in a directory, to its end.
func (d Driver) run(ctx context.Context, dir string, args ...string) error {
	var helper *exec.Cmd
	var stderr strings.Builder
	err := d.startHelper(func(cmd *exec.Cmd) error {
		helper, cmd.Dir, cmd.Stderr = cmd, dir, &stderr
		return cmd.Start()
	}, args...)
	if helper == nil || helper.Process == nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = helper.Process.Kill() })() // it may have ended
	exit := helper.Wait()
	switch {
	case err != nil:
		return err
	case exit != nil && stderr.Len() > 0:
		return errors.New(strings.TrimSpace(stderr.String()))
	default:
		return exit
	}
}

// startHelper passes a helper's command to start, maps its IDs, and then tells it to begin.
// A helper that is not told ends by itself.
func (d Driver) startHelper(start func(*exec.Cmd) error, args ...string) error {
	all, err := hostIDs()
	if err != nil {
		return err
	}
	input, begin, err := os.Pipe()
	if err != nil {
		return err
	}
	defer input.Close()
	defer begin.Close()
	cmd := &exec.Cmd{
		Path:        d.program,
		Args:        append([]string{ProcessName}, args...),
		Env:         []string{"GOMAXPROCS=2"},
		Stdin:       input,
		SysProcAttr: outerNamespaces(),
	}
	if err := start(cmd); err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		if err := mapUser(cmd.Process.Pid, all); err != nil {
			return err
		}
		all.users.first, all.groups.first = 1, 1
	}
	_, err = fmt.Fprintf(begin, idsFormat, all.users.first, all.users.count, all.groups.first, all.groups.count)
	return err
}

// outerNamespaces gives a user namespace to all but root, who has the rights already.
func outerNamespaces() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID}
	if os.Geteuid() == 0 {
		return attr
	}
	attr.Cloneflags |= unix.CLONE_NEWUSER
	// Its IDs are mapped only once it runs, so it would otherwise lose its capabilities as it starts.
	for capability := range uintptr(unix.CAP_CHECKPOINT_RESTORE + 1) {
		attr.AmbientCaps = append(attr.AmbientCaps, capability)
	}
	return attr
}

// Main is the entry point of a helper.
func Main() {
	if err := runHelper(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runHelper(args []string) error {
	var all ids
	_, err := fmt.Scanf(idsFormat, &all.users.first, &all.users.count, &all.groups.first, &all.groups.count)
	if err != nil || os.Getpid() != 1 || len(args) < 2 {
		return errors.New(`this is started only by the keelson command, and was not told to begin`)
	}
	unix.Umask(0o022)
	// Nothing that is mounted from here on reaches the host. What the host unmounts is let go of here too.
	if err := unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("this host lets no user mount in a namespace of their own; on Ubuntu, "+
			"kernel.apparmor_restrict_unprivileged_userns must be 0: %w", err)
	}
	switch {
	case args[0] == actionCreate:
		return create(args[1], all)
	case args[0] == actionRemove:
		return os.RemoveAll(args[1])
	case args[0] == actionMonitor && len(args) == 3:
		return runMonitor(args[2], all)
	default:
		return fmt.Errorf("there is no action %q", args[0])
	}
}
