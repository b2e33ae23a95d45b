// Keelson is the command that starts local clusters and manages nodes.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/printable"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/localcluster/namespaces"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

// version is set by the linker.
var version = "dev"

type cli = globals

// globals holds the flags that every command takes, and the home that they select.
type globals struct {
	// top holds the contexts, and home is the one that is used.
	top, home state.Home
	context   string
	node      string
	yes       bool
	// stray takes the place of node.
	stray stray
	// keyFile takes the place of the home's recovery key.
	keyFile string
	// inherited takes the place of the home's keys for a new cluster, during a restore.
	inherited *seed.Owner
}

// ui returns the way to talk to the user.
func (g *globals) ui() ui.UI { return ui.Standard(g.yes) }

// conn returns the way to the home's cluster, with the node of --node selected.
func (g *globals) conn() conn.Cluster { return conn.Cluster{Home: g.home, UI: g.ui(), Node: g.node} }

func main() {
	if os.Args[0] == namespaces.ProcessName {
		namespaces.Main()
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process
	c := &cli{}
	err := c.root().ExecuteContext(ctx)
	if err == nil {
		return
	}
	if exit, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(exit))
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	// An error may quote what a node said.
	for line := range strings.SplitSeq("keelson: "+err.Error(), "\n") {
		fmt.Fprintln(os.Stderr, printable.Line(line))
	}
	os.Exit(1)
}

func (c *cli) root() *cobra.Command {
	root := &cobra.Command{
		Use:               "keelson",
		Short:             "Start local Keelson clusters and manage Keelson nodes",
		Long:              "Start local Keelson clusters and manage Keelson nodes.\n\nState is kept in $" + state.Variable + ", or else in your configuration folder.",
		SilenceUsage:      true,
		SilenceErrors:     true,
		TraverseChildren:  true,
		PersistentPreRunE: func(*cobra.Command, []string) error { return c.openHome() },
	}
	root.PersistentFlags().StringVar(&c.node, "node", "", "the node to act on")
	root.PersistentFlags().BoolVarP(&c.yes, "yes", "y", false, "do not ask before destroying something")
	root.PersistentFlags().StringVar(&c.context, "context", "", "the cluster to act on; also $"+contextVariable)
	_ = root.RegisterFlagCompletionFunc("node", c.completeNodes) // it fails only for a flag that is not there
	_ = root.RegisterFlagCompletionFunc("context", c.completeContexts)
	defer addExamples(root)
	return group(root,
		upCommand(c),
		downCommand(c),
		vmCommand(c),
		adoptCommand(c),
		configCommand(c),
		statusCommand(c),
		servicesCommand(c),
		logsCommand(c),
		profileCommand(c),
		contextCommand(c),
		dashboardCommand(c),
		disksCommand(c),
		inspectCommand(c),
		captureCommand(c),
		debugCommand(c),
		supportCommand(c),
		metricsCommand(c),
		credentialPluginCommand(c),
		kubeconfigCommand(c),
		imagesCommand(c),
		volumesCommand(c),
		versionCommand(c),
		mediaCommand(c),

		c.boot(),
		c.reboot(),
		c.shutdown(),
		c.upgrade(),
		c.rollback(),
		c.reset(),
		c.nodes(),
		c.tokens(),
		c.users(),
		c.login(),
		c.certs(),
		c.initKeys(),
		c.keys(),
		c.sign(),
		c.backup(),
		c.backups(),
		c.restore(),
		c.recovery(),
		c.kubectl(),
	)
}

// group makes a command that only holds others. A mistyped one is an error.
func group(parent *cobra.Command, children ...*cobra.Command) *cobra.Command {
	parent.AddCommand(children...)
	parent.SuggestionsMinimumDistance = 2
	parent.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
			return fmt.Errorf("there is no command %q; did you mean %q?", args[0], similar[0])
		}
		return fmt.Errorf("there is no command %q; see %q", args[0], cmd.CommandPath()+" --help")
	}
	return parent
}

// command makes a command. use names its arguments, which are required unless in brackets. The last may end in "...".
func command(use, short string, run func(ctx context.Context, args []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			if most := len(
				strings.Fields(use),
			) - 1; len(args) < most-strings.Count(use, "[") ||
				len(args) > most && !strings.HasSuffix(use, "...") {
				return fmt.Errorf("usage: %s", cmd.UseLine())
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return run(cmd.Context(), args) },
	}
}
