package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/state"
)

const contextVariable = "KEELSON_CONTEXT"

// openHome finds the home of --context, or of the environment's, or of the current one.
func (c *cli) openHome() (err error) {
	if c.top, err = state.Find(); err != nil {
		return err
	}
	if c.context == "" {
		c.context = os.Getenv(contextVariable)
	}
	if c.context = strings.ToLower(c.context); c.context == "" {
		if c.context, err = c.top.Current(); err != nil {
			return err
		}
	}
	c.home, err = c.top.Context(c.context)
	return err
}

type contextRow struct {
	Name    string   `json:"name"`
	Current bool     `json:"current"`
	Local   bool     `json:"local"`
	Nodes   []string `json:"nodes"`
}

func (r contextRow) cells() []string {
	return []string{r.Name, fmt.Sprint(r.Current), fmt.Sprint(r.Local), orDash(strings.Join(r.Nodes, ","))}
}

func (c *cli) existingContext(name string) (state.Home, error) {
	if all := c.top.Contexts(); !slices.Contains(all, name) {
		return "", fmt.Errorf(
			`there is no context %q; there are: %s. "keelson --context NAME up" or "adopt" makes one`,
			name,
			strings.Join(all, ", "),
		)
	}
	return c.top.Context(name)
}

func (c *cli) contexts() *cobra.Command {
	list := report(
		"list",
		"List the contexts",
		"CONTEXT CURRENT LOCAL NODES",
		func(context.Context, []string) (rows []contextRow, failures error) {
			for _, name := range c.top.Contexts() {
				h, _ := c.top.Context(name) // the name has been checked
				cluster, err := h.Cluster()
				if !errors.Is(err, state.ErrNoCluster) {
					failures = errors.Join(failures, err)
				}
				row := contextRow{name, name == c.context, cluster.Local, []string{}}
				for _, node := range cluster.Nodes {
					row.Nodes = append(row.Nodes, node.Name)
				}
				rows = append(rows, row)
			}
			return rows, failures
		},
	)
	use := command("use NAME", "Make a context the current one", func(_ context.Context, args []string) error {
		if _, err := c.existingContext(strings.ToLower(args[0])); err != nil {
			return err
		}
		return c.top.Use(strings.ToLower(args[0]))
	})
	remove := command(
		"delete NAME",
		"Delete a context, with the keys to its cluster",
		func(ctx context.Context, args []string) error {
			return c.deleteContext(ctx, strings.ToLower(args[0]))
		},
	)
	use.ValidArgsFunction, remove.ValidArgsFunction = c.completeContexts, c.completeContexts
	return group(
		&cobra.Command{Use: "context", Short: "Switch between clusters, each with keys of its own"},
		list,
		use,
		remove,
	)
}

func (c *cli) deleteContext(ctx context.Context, name string) error {
	h, err := c.existingContext(name)
	if err != nil {
		return err
	}
	current, err := c.top.Current()
	if err != nil {
		return err
	}
	if name == state.DefaultContext || name == current {
		return errors.New("neither the default context nor the current one can be deleted")
	}
	// What is shown must be all that goes, so nothing may add to it while the user thinks.
	unlock, err := h.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := os.Lstat(h.Path(localDir)); err == nil {
		return fmt.Errorf(`it has machines; run "keelson --context %s down --delete" first`, name)
	}
	files, err := h.Contents()
	if err != nil {
		return err
	}
	for _, file := range files {
		progress(h.Path(file) + lossOf(file))
	}
	consequence := "deletes the context " + name + " for good, with the keys to its cluster and every file above"
	if err := c.confirm(ctx, consequence); err != nil {
		return err
	}
	return os.RemoveAll(string(h))
}

// lossOf says what cannot be done without a file of a home.
func lossOf(file string) string {
	return map[string]string{
		"keys/recovery.json": ": the recovery key; with no copy of it, no backup or locked disk can be opened again",
		"keys/image.pem":     ": the image key; with no copy of it, the cluster cannot be upgraded again",
		"keys/admin.pem":     ": this user's key to the cluster",
	}[file]
}
