package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// A branch is a service in the tree.
type branch struct {
	serviceRow
	prefix string
}

func (b branch) cells() []string {
	cells := b.serviceRow.cells()
	cells[0] = b.prefix + cells[0]
	return cells
}

// tree puts each service under the deepest of those that it needs, or if it needs none, watches. rows has providers first.
func tree(rows []serviceRow) (branches []branch) {
	depth, children := map[string]int{}, map[string][]serviceRow{}
	for _, row := range rows {
		parent, inputs := "", row.Needs
		if len(inputs) == 0 && row.Name != "node-api" { // which watches everything
			inputs = row.Watches
		}
		for _, name := range inputs {
			if depth[name] > depth[parent] {
				parent = name
			}
		}
		depth[row.Name], children[parent] = depth[parent]+1, append(children[parent], row)
	}
	var walk func(parent, indent string)
	walk = func(parent, indent string) {
		for i, row := range children[parent] {
			own, below := "├─", "│ "
			if parent == "" {
				own, below = "", ""
			} else if i == len(children[parent])-1 {
				own, below = "└─", "  "
			}
			branches = append(branches, branch{row, indent + own})
			walk(row.Name, indent+below)
		}
	}
	walk("", "")
	return branches
}

// writeDOT draws a need as a solid arrow, and a watch as a dashed one.
func writeDOT(out io.Writer, rows []serviceRow) {
	fmt.Fprintln(out, "digraph services {\n  rankdir=LR;\n  node [shape=box];")
	for _, row := range rows {
		colour := "red"
		if i := slices.Index([]string{"running", "off"}, row.State); i >= 0 {
			colour = strings.Fields("darkgreen grey")[i]
		}
		fmt.Fprintf(out, "  %q [label=%q, color=%s];\n", row.Name, row.Name+"\n"+row.State, colour)
		for _, name := range row.Needs {
			fmt.Fprintf(out, "  %q -> %q;\n", name, row.Name)
		}
		for _, name := range row.Watches {
			fmt.Fprintf(out, "  %q -> %q [style=dashed];\n", name, row.Name)
		}
	}
	fmt.Fprintln(out, "}")
}
