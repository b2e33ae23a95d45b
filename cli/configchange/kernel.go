package configchange

import (
	"context"
	"fmt"
	"io"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
)

// BootArguments returns, by node, the kernel arguments and module parameters of the configuration in force.
// It asks a controller and not each node, since a worker must not choose what is signed for it.
func BootArguments(ctx context.Context, cluster conn.Cluster) (map[string][]string, error) {
	return conn.Call(ctx, cluster.Whole(), func(ctx context.Context, s *conn.Session) (map[string][]string, error) {
		inForce, err := getConfig(ctx, s, 0)
		if err != nil {
			return nil, err
		}
		settings, err := Parse(inForce)
		if err != nil {
			return nil, err
		}
		members, err := s.ListNodes(ctx, &nodev1.ListNodesRequest{})
		if err != nil {
			return nil, err
		}
		byNode := map[string][]string{}
		for _, m := range members.GetMembers() {
			byNode[m.GetName()] = settings.Settings(m.GetName(), m.GetGroup()).BootArguments()
		}
		return byNode, nil
	})
}

// writeKernelNote says that a change does not reach the named nodes' boot files by itself.
func writeKernelNote(out io.Writer, nodes []string) {
	if len(nodes) == 0 {
		return
	}
	const format = "The kernel arguments or module parameters of %s change. They are signed with the boot file,\n" +
		"so run \"keelson upgrade FILE\" afterwards, with the update file of the running version or a newer one.\n"
	ui.WriteText(out, fmt.Sprintf(format, strings.Join(nodes, ", ")))
}
