package nodeapi

import (
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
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
