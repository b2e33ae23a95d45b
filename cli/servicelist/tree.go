package servicelist

import (
	"fmt"
	"io"

	"github.com/keelson-os/keelson/cli/ui"
)

// A branch is a service in the tree, with the lines that are drawn before its name.
type branch struct {
	Service
	prefix string
}

func (b branch) Cells() []string {
	cells := b.Service.Cells()
	cells[0] = b.prefix + cells[0]
	return cells
}

// WriteTree writes a table in which each service is under the deepest of those that it needs, or if it needs none, of
// those that it watches. The services must be in the node's order.
func WriteTree(out io.Writer, services []Service) error {
	depth, children := map[string]int{}, map[string][]Service{}
	for _, s := range services {
		inputs := s.Needs
		if len(inputs) == 0 && s.Name != "node-api" { // which watches everything
			inputs = s.Watches
		}
		parent := ""
		for _, name := range inputs {
			if depth[name] > depth[parent] {
				parent = name
			}
		}
		depth[s.Name] = depth[parent] + 1
		children[parent] = append(children[parent], s)
	}
	var branches []branch
	for _, root := range children[""] {
		branches = append(branches, branch{Service: root})
		branches = append(branches, descendants(children, root.Name, "")...)
	}
	return ui.WriteTable(out, Header, branches)
}

func descendants(children map[string][]Service, parent, indent string) []branch {
	var branches []branch
	for i, child := range children[parent] {
		own, below := "├─", "│ "
		if i == len(children[parent])-1 {
			own, below = "└─", "  "
		}
		branches = append(branches, branch{Service: child, prefix: indent + own})
		branches = append(branches, descendants(children, child.Name, indent+below)...)
	}
	return branches
}

// WriteDOT writes the services for Graphviz. A need is a solid arrow, and a watch a dashed one.
func WriteDOT(out io.Writer, services []Service) {
	fmt.Fprintln(out, "digraph services {\n  rankdir=LR;\n  node [shape=box];")
	for _, s := range services {
		fmt.Fprintf(out, "  %q [label=%q, color=%s];\n", s.Name, s.Name+"\n"+s.State, colourOf(s.State))
		for _, name := range s.Needs {
			fmt.Fprintf(out, "  %q -> %q;\n", name, s.Name)
		}
		for _, name := range s.Watches {
			fmt.Fprintf(out, "  %q -> %q [style=dashed];\n", name, s.Name)
		}
	}
	fmt.Fprintln(out, "}")
}

func colourOf(state string) string {
	switch state {
	case "running":
		return "darkgreen"
	case "off":
		return "grey"
	default:
		return "red"
	}
}
