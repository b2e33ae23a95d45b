// Package contexts lists, selects and deletes contexts. A context is a home of its own within the top home, so that
// one user can keep several clusters, each with its own keys.
package contexts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/lifecycle"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

// A Row describes one context.
type Row struct {
	Name    string   `json:"name"`
	Current bool     `json:"current"`
	Local   bool     `json:"local"`
	Nodes   []string `json:"nodes"`
}

// Header names the columns of a [Row].
const Header = "CONTEXT CURRENT LOCAL NODES"

// Cells returns the row's columns.
func (r Row) Cells() []string {
	nodes := ui.OrDash(strings.Join(r.Nodes, ","))
	return []string{r.Name, strconv.FormatBool(r.Current), strconv.FormatBool(r.Local), nodes}
}

// List returns a row for every context, and an error if the cluster of any cannot be read.
func List(top state.Home, current string) ([]Row, error) {
	var rows []Row
	var errs []error
	for _, name := range top.Contexts() {
		home, _ := top.Context(name) // only valid names are listed
		cluster, err := home.Cluster()
		if !errors.Is(err, state.ErrNoCluster) {
			errs = append(errs, err)
		}
		row := Row{Name: name, Current: name == current, Local: cluster.Local, Nodes: []string{}}
		for _, node := range cluster.Nodes {
			row.Nodes = append(row.Nodes, node.Name)
		}
		rows = append(rows, row)
	}
	return rows, errors.Join(errs...)
}

func existing(top state.Home, name string) (state.Home, error) {
	if all := top.Contexts(); !slices.Contains(all, name) {
		const format = `there is no context %q; there are: %s. "keelson --context NAME up" or "adopt" makes one`
		return "", fmt.Errorf(format, name, strings.Join(all, ", "))
	}
	return top.Context(name)
}

// Use makes a context that exists the current one.
func Use(top state.Home, name string) error {
	if _, err := existing(top, name); err != nil {
		return err
	}
	return top.Use(name)
}

// Delete shows every file of a context, and deletes them if the user agrees.
func Delete(ctx context.Context, top state.Home, u ui.UI, name string) error {
	home, err := existing(top, name)
	if err != nil {
		return err
	}
	current, err := top.Current()
	if err != nil {
		return err
	}
	if name == state.DefaultContext || name == current {
		return errors.New("neither the default context nor the current one can be deleted")
	}
	// What is shown must be all that goes, so nothing may add to it while the user thinks.
	unlock, err := home.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	if localcluster.Exists(lifecycle.Dir(home)) {
		return fmt.Errorf(`it has machines; run "keelson --context %s down --delete" first`, name)
	}
	files, err := home.Contents()
	if err != nil {
		return err
	}
	for _, file := range files {
		u.Progress(home.Path(file) + lossOf(file))
	}
	consequence := "deletes the context " + name + " for good, with the keys to its cluster and every file above"
	if err := u.Confirm(ctx, consequence); err != nil {
		return err
	}
	return os.RemoveAll(string(home))
}

// lossOf says what cannot be done without a file of a home.
func lossOf(file string) string {
	switch file {
	case "keys/recovery.json":
		return ": the recovery key; with no copy of it, no backup or locked disk can be opened again"
	case "keys/image.pem":
		return ": the image key; with no copy of it, the cluster cannot be upgraded again"
	case "keys/admin.pem":
		return ": this user's key to the cluster"
	}
	return ""
}
