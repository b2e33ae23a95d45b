package namespaces

import (
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestLongASettingThatIsTheHostsIsUndone(t *testing.T) {
	c := rig.New(t, localcluster.Namespaces)
	c.Run(t, c.Up()...)
	// The file names no pod network, so this also shows that the one which "up" chose is kept.
	const file = "apiVersion: keelson/v1\nkind: Cluster\nsysctls: {vm.swappiness: \"7\"}\n"
	c.With(file).Refuses(t, "a node in namespaces cannot set the host's parameters", "config", "apply", "-")
	c.AwaitReady(t)
	after := c.AwaitService(t, "tuning", func(s clitest.Service) bool { return s.State != "starting" })
	rig.Equal(t, "the state of tuning", after.State, "running")
}
