package nodeapi

import (
	"errors"
	"fmt"
	"slices"

	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	reflectionv1alpha "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// leastRole returns the lowest role that may make a call. It is "" for a call that has no rule, which nobody may make.
//
// Whatever leads to running code on a node, or to what pods keep secret, is for admins. That includes importing an
// image, which can take the name of one that kube-system runs.
func leastRole(method string) membership.Role {
	switch method {
	case nodev1.Node_Contact_FullMethodName,
		nodev1.Node_Status_FullMethodName,
		nodev1.Node_ListServices_FullMethodName,
		nodev1.Node_Logs_FullMethodName,
		nodev1.Node_ListImages_FullMethodName,
		nodev1.Node_ListNodes_FullMethodName,
		nodev1.Node_Tunnel_FullMethodName,
		nodev1.Node_ListUsers_FullMethodName,
		nodev1.Node_ListCertificates_FullMethodName,
		nodev1.Node_IssueKubernetesCredential_FullMethodName,
		nodev1.Cluster_GetConfig_FullMethodName,
		nodev1.Cluster_ListRevisions_FullMethodName,
		nodev1.Cluster_ListTokens_FullMethodName,
		nodev1.Host_Inspect_FullMethodName,
		nodev1.Machine_GetMirror_FullMethodName,
		nodev1.Host_Metrics_FullMethodName,
		nodev1.Recovery_ListBackups_FullMethodName,
		reflectionv1.ServerReflection_ServerReflectionInfo_FullMethodName,
		reflectionv1alpha.ServerReflection_ServerReflectionInfo_FullMethodName:
		return membership.Reader
	case nodev1.Node_RestartService_FullMethodName,
		nodev1.Node_Reboot_FullMethodName,
		nodev1.Node_Shutdown_FullMethodName,
		nodev1.Node_Locate_FullMethodName,
		nodev1.Recovery_TakeBackup_FullMethodName,
		nodev1.Recovery_TakeWholeBackup_FullMethodName,
		nodev1.Recovery_FetchBackup_FullMethodName: // only the recovery key opens one
		return membership.Operator
	case nodev1.Node_Adopt_FullMethodName,
		nodev1.Node_EndContact_FullMethodName,
		nodev1.Node_Profile_FullMethodName,
		nodev1.Node_ImportImages_FullMethodName,
		nodev1.Node_ConfirmConfig_FullMethodName,
		nodev1.Cluster_CreateToken_FullMethodName,
		nodev1.Cluster_RevokeToken_FullMethodName,
		nodev1.Cluster_SetRoles_FullMethodName,
		nodev1.Cluster_RemoveNode_FullMethodName,
		nodev1.Cluster_ReadmitNode_FullMethodName,
		nodev1.Recovery_PrepareReadmission_FullMethodName,
		nodev1.Recovery_Readmit_FullMethodName,
		nodev1.Node_RemoveImages_FullMethodName,
		nodev1.Cluster_GetManifests_FullMethodName,
		nodev1.Cluster_ApplyConfig_FullMethodName,
		nodev1.Cluster_ApplyLargeConfig_FullMethodName,
		nodev1.Cluster_RollBackConfig_FullMethodName,
		nodev1.Cluster_AddUser_FullMethodName,
		nodev1.Cluster_RevokeUser_FullMethodName,
		nodev1.Cluster_RotateRoots_FullMethodName,
		nodev1.Cluster_ReplaceImageKey_FullMethodName,
		nodev1.Cluster_ReplaceRecoveryKey_FullMethodName,
		nodev1.Machine_GetBootKeys_FullMethodName,
		nodev1.Machine_ReadBootFile_FullMethodName,
		nodev1.Machine_ReplaceBootKeys_FullMethodName,
		nodev1.Machine_PrepareFirmwareUpdate_FullMethodName,
		nodev1.Host_ReadFile_FullMethodName,
		nodev1.Host_Capture_FullMethodName,
		nodev1.Host_Debug_FullMethodName,
		nodev1.Machine_ExamineDisk_FullMethodName,
		nodev1.Machine_AdoptDisk_FullMethodName,
		nodev1.Machine_WipeDisk_FullMethodName,
		nodev1.Machine_RebuildMirror_FullMethodName,
		nodev1.Machine_UseMirrorHalf_FullMethodName,
		nodev1.Machine_RepairDisk_FullMethodName,
		nodev1.Machine_BackUpDisk_FullMethodName,
		nodev1.Machine_Update_FullMethodName,
		nodev1.Machine_TrySlot_FullMethodName,
		nodev1.Machine_Snapshot_FullMethodName,
		nodev1.Recovery_DeleteBackup_FullMethodName,
		nodev1.Machine_PlanReset_FullMethodName,
		nodev1.Machine_Unlock_FullMethodName,
		nodev1.Machine_Reset_FullMethodName,
		nodev1.Recovery_ListVolumeDirectories_FullMethodName,
		nodev1.Recovery_RestoreVolume_FullMethodName,
		nodev1.Recovery_Restore_FullMethodName,
		nodev1.Recovery_RecoverQuorum_FullMethodName:
		return membership.Admin
	}
	return ""
}

// servedInRescue reports whether a call neither shows what is encrypted nor could lead to that.
func servedInRescue(method string) bool {
	switch method {
	case nodev1.Node_Contact_FullMethodName,
		nodev1.Node_Status_FullMethodName,
		nodev1.Node_ListServices_FullMethodName,
		nodev1.Node_Logs_FullMethodName,
		nodev1.Machine_RepairDisk_FullMethodName,
		nodev1.Machine_GetMirror_FullMethodName,
		nodev1.Machine_UseMirrorHalf_FullMethodName,
		nodev1.Machine_PlanReset_FullMethodName,
		// Only the recovery key that the node knew before opens a backup.
		nodev1.Recovery_ListBackups_FullMethodName,
		nodev1.Recovery_FetchBackup_FullMethodName,
		nodev1.Node_Reboot_FullMethodName,
		nodev1.Node_Shutdown_FullMethodName,
		nodev1.Machine_Unlock_FullMethodName,
		nodev1.Machine_Reset_FullMethodName:
		return true
	}
	return false
}

// isAudited reports whether a call goes into the audit log even when it is allowed.
func isAudited(method string) bool {
	return leastRole(method) != membership.Reader || method == nodev1.Node_IssueKubernetesCredential_FullMethodName
}

// permit decides whether a caller may make a call.
func (a access) permit(user membership.User, method string) error {
	forAdoption := []string{nodev1.Node_Contact_FullMethodName, nodev1.Node_Adopt_FullMethodName}
	forRecoveryKey := []string{
		nodev1.Node_Status_FullMethodName,
		nodev1.Cluster_AddUser_FullMethodName,
		nodev1.Machine_Unlock_FullMethodName,
		// A node that is shut out has not heard of the users who were added since.
		nodev1.Recovery_PrepareReadmission_FullMethodName,
		nodev1.Recovery_Readmit_FullMethodName,
	}
	switch {
	case a.adoptable && slices.Contains(forAdoption, method):
		return nil
	case user.Role == recoveryRole && slices.Contains(forRecoveryKey, method):
		return nil
	case a.rescue && user.Name != "" && !servedInRescue(method):
		return refusal(reason.RescueMode.New("until the node has read its identity, " +
			"it serves only its status, logs and backups, power, unlock, repair and reset"))
	default:
		return require(user, leastRole(method))
	}
}

// require denies a stranger, a revoked user, and a user whose role is below the least one.
func require(user membership.User, least membership.Role) error {
	switch {
	case user.Name == "":
		return denied(reason.UnknownKey.New("this key is not one of the node's users"))
	case user.Revoked:
		return denied(reason.UserRevoked.New("the user " + user.Name + " is revoked"))
	case least == "":
		return denied(errors.New("no role may make this call"))
	case !user.Role.Includes(least):
		err := fmt.Errorf("this needs the role %s, and %s has the role %s", least, user.Name, user.Role)
		return denied(reason.RoleTooLow.Wrap(err))
	default:
		return nil
	}
}
