package servicelist

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/mitchellh/go-wordwrap"

	"github.com/keelson-os/keelson/base/printable"
	"github.com/keelson-os/keelson/cli/ui"
)

const remarkIndent = "      "

// groupRank puts the groups in the order of a boot. One that a later release adds comes last.
func groupRank(group string) int {
	order := []string{
		"Machine",
		"Network",
		"Identity and configuration",
		"Cluster",
		"Controller",
		"Pods",
		"Kubernetes",
		"Management",
		"Extras",
	}
	if i := slices.Index(order, group); i >= 0 {
		return i
	}
	return len(order)
}

// A described service has its description in place of its remark.
type described Service

func (d described) Cells() []string {
	cells := Service(d).Cells()
	cells[0] = "  " + d.Name
	cells[len(cells)-1] = d.Description
	return cells
}

// WriteGroups writes a table of services under their groups' headings. A service's remark is on a line below it,
// which is wrapped at width columns unless that is 0. The services of a node that sends no groups get a plain table.
func WriteGroups(out io.Writer, services []Service, width int) error {
	if !slices.ContainsFunc(services, func(s Service) bool { return s.Group != "" }) {
		return ui.WriteTable(out, Header, services)
	}
	var rows []described
	for _, s := range services {
		rows = append(rows, described(s))
	}
	slices.SortStableFunc(rows, func(a, b described) int {
		return cmp.Or(cmp.Compare(groupRank(a.Group), groupRank(b.Group)), cmp.Compare(a.Group, b.Group))
	})
	// The table is laid out as a whole, so that its columns line up across the headings and the remarks.
	var table strings.Builder
	if err := ui.WriteTable(&table, "SERVICE STATE FOR PID RESTARTS DESCRIPTION", rows); err != nil {
		return err
	}
	lines := strings.Split(table.String(), "\n")
	var text strings.Builder
	fmt.Fprintln(&text, lines[0])
	for i, row := range rows {
		if i == 0 || row.Group != rows[i-1].Group {
			fmt.Fprintf(&text, "\n%s\n", printable.Line(cmp.Or(row.Group, "Other")))
		}
		fmt.Fprintln(&text, strings.TrimRight(lines[i+1], " "))
		writeRemark(&text, Service(row).remark(), width)
	}
	_, err := io.WriteString(out, text.String())
	return err
}

func writeRemark(out io.Writer, remark string, width int) {
	if remark == "" {
		return
	}
	remark = printable.Line(strings.NewReplacer("\n", " ", "\t", " ").Replace(remark))
	if room := width - len(remarkIndent); room > 0 {
		remark = wordwrap.WrapString(remark, uint(room))
	}
	for line := range strings.SplitSeq(remark, "\n") {
		fmt.Fprintln(out, remarkIndent+line)
	}
}
