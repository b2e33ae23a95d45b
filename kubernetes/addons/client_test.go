package addons

import (
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestTheCommandThatDeletesAnObjectCanBePasted(t *testing.T) {
	name := config.ObjectName{Group: "rbac.authorization.k8s.io", Kind: "Role", Namespace: "shop", Name: "Ann's role"}
	const want = `keelson kubectl -n shop delete role.rbac.authorization.k8s.io 'Ann'\''s role'`
	if got := deleteCommand(name); got != want {
		t.Error(got)
	}
}
