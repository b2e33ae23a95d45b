package nodeapi

import (
	"fmt"
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

func TestANodeWithoutItsIdentityHandsOutBackupsAndChangesNone(t *testing.T) {
	for method, want := range map[string]bool{
		nodev1.Recovery_ListBackups_FullMethodName:  true,
		nodev1.Recovery_FetchBackup_FullMethodName:  true,
		nodev1.Recovery_DeleteBackup_FullMethodName: false,
		nodev1.Recovery_Restore_FullMethodName:      false,
		nodev1.Host_ReadFile_FullMethodName:         false,
	} {
		if servedInRescue(method) != want {
			t.Errorf("%s is served: %t", method, !want)
		}
	}
}

func TestEveryCallHasALeastRole(t *testing.T) {
	services := nodev1.File_node_v1_node_proto.Services()
	for i := range services.Len() {
		service := services.Get(i)
		for j := range service.Methods().Len() {
			method := fmt.Sprintf("/%s/%s", service.FullName(), service.Methods().Get(j).Name())
			if leastRole(method) == "" {
				t.Errorf("nobody may call %s", method)
			}
		}
	}
}

func TestACallIsPermittedByRoleAndByTheNodesState(t *testing.T) {
	var (
		stranger = membership.User{}
		reader   = membership.User{Name: "rae", Role: membership.Reader}
		operator = membership.User{Name: "oli", Role: membership.Operator}
		admin    = membership.User{Name: "ada", Role: membership.Admin}
		revoked  = membership.User{Name: "eve", Role: membership.Admin, Revoked: true}
		recovery = membership.User{Name: "the recovery key", Role: recoveryRole}

		usual     = access{}
		adoptable = access{adoptable: true}
		rescue    = access{rescue: true}
	)
	for i, c := range []struct {
		access access
		user   membership.User
		method string
		want   reason.Code
	}{
		{usual, reader, nodev1.Node_Status_FullMethodName, ""},
		{usual, reader, nodev1.Node_Reboot_FullMethodName, reason.RoleTooLow},
		{usual, operator, nodev1.Node_Reboot_FullMethodName, ""},
		{usual, operator, nodev1.Node_ImportImages_FullMethodName, reason.RoleTooLow},
		{usual, admin, nodev1.Host_Debug_FullMethodName, ""},
		{usual, admin, "/keelson.node.v1.Node/HasNoRule", reason.AccessDenied},
		{usual, revoked, nodev1.Node_Status_FullMethodName, reason.UserRevoked},
		{usual, stranger, nodev1.Node_Contact_FullMethodName, reason.UnknownKey},
		{usual, recovery, nodev1.Node_Status_FullMethodName, ""},
		{usual, recovery, nodev1.Cluster_AddUser_FullMethodName, ""},
		{usual, recovery, nodev1.Node_Logs_FullMethodName, reason.RoleTooLow},
		{adoptable, stranger, nodev1.Node_Contact_FullMethodName, ""},
		{adoptable, stranger, nodev1.Node_Adopt_FullMethodName, ""},
		{adoptable, stranger, nodev1.Node_Status_FullMethodName, reason.UnknownKey},
		{rescue, admin, nodev1.Machine_Reset_FullMethodName, ""},
		{rescue, admin, nodev1.Host_Debug_FullMethodName, reason.RescueMode},
		{rescue, recovery, nodev1.Machine_Unlock_FullMethodName, ""},
		{rescue, stranger, nodev1.Host_Debug_FullMethodName, reason.UnknownKey},
	} {
		if got := sentReason(c.access.permit(c.user, c.method)); got != c.want {
			t.Errorf("case %d: %q calls %s, and gets %q, want %q", i, c.user.Name, c.method, got, c.want)
		}
	}
}
