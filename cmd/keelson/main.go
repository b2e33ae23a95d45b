// Keelson is the command that starts local clusters and manages nodes.
//
// This package holds only flags, help and printing. Each command parses its arguments and calls a package under cli/.
// To add a command, write a function that returns [newCommand] or [newTable], and list it in [commands].
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/localcluster/namespaces"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

// version is set by the linker.
var version = "dev"

func main() {
	if os.Args[0] == namespaces.ProcessName {
		namespaces.Main()
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process
	cmd, err := rootCommand().ExecuteContextC(ctx)
	if err == nil {
		return
	}
	if exit, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(exit))
	}
	if ctx.Err() != nil {
		err = reason.CommandInterrupted.New("interrupted")
	}
	writeFailure(os.Stderr, cmd, err)
	os.Exit(statusOf(err))
}

// statusOf returns the exit status for a command's error.
func statusOf(err error) int {
	if reason.Of(err) == reason.BackupLacksVolumes {
		return exitPartial
	}
	return 1
}

// globals holds the flags that every command takes, and the home that they select. It is filled in only when a
// command runs.
type globals struct {
	// top holds the contexts, and home is the one that is used.
	top, home state.Home
	context   string
	node      string
	yes       bool
}

// ui returns the way to talk to the user.
func (g *globals) ui() ui.UI { return ui.Standard(g.yes) }

// conn returns the way to the home's cluster, with the node of --node selected.
func (g *globals) conn() conn.Cluster { return conn.Cluster{Home: g.home, UI: g.ui(), Node: g.node} }

func rootCommand() *cobra.Command {
	g := &globals{}
	root := newGroup(spec{
		Use:   "keelson",
		Short: "Start local Keelson clusters and manage Keelson nodes",
		Long: "Keys and the cluster's addresses are kept in a directory called the home. That is $" + state.Variable +
			",\nor else keelson/ in your configuration directory.",
		Examples: []string{
			"# Start a cluster on this computer, and look at it.",
			"keelson up",
			"keelson status",
			"keelson kubectl get nodes",
		},
	}, commands(g)...)
	root.SilenceUsage = true
	root.SilenceErrors = true
	root.TraverseChildren = true // so that these flags work before "kubectl", which parses none
	root.PersistentPreRunE = func(*cobra.Command, []string) error { return g.openHome() }

	flags := root.PersistentFlags()
	flags.StringVar(&g.node, "node", "", "the node to act on")
	flags.BoolVarP(&g.yes, "yes", "y", false, "do not ask before destroying something")
	flags.StringVar(&g.context, "context", "", "the cluster to act on; also $"+contextVariable)
	// These fail only for a flag that is not there.
	_ = root.RegisterFlagCompletionFunc("node", g.completeNodes)
	_ = root.RegisterFlagCompletionFunc("context", g.completeContexts)
	return root
}

func commands(g *globals) []*cobra.Command {
	return []*cobra.Command{
		adoptCommand(g),
		backupCommand(g),
		backupsCommand(g),
		bootCommand(g),
		captureCommand(g),
		certsCommand(g),
		configCommand(g),
		contextCommand(g),
		credentialPluginCommand(g),
		dashboardCommand(g),
		debugCommand(g),
		disksCommand(g),
		downCommand(g),
		firmwareCommand(g),
		imagesCommand(g),
		initCommand(g),
		inspectCommand(g),
		keysCommand(g),
		kubeconfigCommand(g),
		kubectlCommand(g),
		loginCommand(g),
		logsCommand(g),
		mediaCommand(g),
		metricsCommand(g),
		nodesCommand(g),
		profileCommand(g),
		rebootCommand(g),
		recoverCommand(g),
		resetCommand(g),
		restoreCommand(g),
		rollbackCommand(g),
		servicesCommand(g),
		shutdownCommand(g),
		signCommand(g),
		statusCommand(g),
		supportCommand(g),
		tokensCommand(g),
		upCommand(g),
		upgradeCommand(g),
		userDataCommand(g),
		usersCommand(g),
		versionCommand(g),
		vmCommand(g),
		volumesCommand(g),
	}
}
