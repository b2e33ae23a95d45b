package ownerkeys

import (
	"slices"
	"testing"

	"github.com/keelson-os/keelson/services/cluster/membership"
)

func TestOnlyAdminsWhoAreNotRevokedGetIntoALockedNode(t *testing.T) {
	admins := currentAdmins([]membership.User{
		{Name: "ada", Role: membership.Admin},
		{Name: "bob", Role: membership.Admin, Revoked: true},
		{Name: "cyd", Role: membership.Reader},
	})
	if got := names(admins); !slices.Equal(got, []string{"ada"}) {
		t.Errorf("the admins are %v", got)
	}
}

func TestRevokingEveryAdminLeavesAnEmptyList(t *testing.T) {
	admins := currentAdmins([]membership.User{{Name: "ada", Role: membership.Admin, Revoked: true}})
	if admins == nil || len(admins) > 0 {
		t.Errorf("the admins are %#v", admins)
	}
}
