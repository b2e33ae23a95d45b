package nodeapi

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	reflectionv1alpha "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// recheckEvery is how soon an open stream ends, once the node knows that its user is revoked.
const recheckEvery = time.Second

// leastRole returns "" for a call that has no rule, which nobody may make. All that is above a reader is audited.
//
// What leads to running code on a node, or to what pods keep secret, is for admins: an image can take the name of one that kube-system runs.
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
		nodev1.Recovery_FetchBackup_FullMethodName: // only the recovery key opens one
		return membership.Operator
	case nodev1.Node_Adopt_FullMethodName,
		nodev1.Node_Profile_FullMethodName,
		nodev1.Node_ImportImages_FullMethodName,
		nodev1.Node_ConfirmConfig_FullMethodName,
		nodev1.Cluster_CreateToken_FullMethodName,
		nodev1.Cluster_RevokeToken_FullMethodName,
		nodev1.Cluster_SetRoles_FullMethodName,
		nodev1.Cluster_RemoveNode_FullMethodName,
		nodev1.Node_RemoveImages_FullMethodName,
		nodev1.Cluster_ApplyConfig_FullMethodName,
		nodev1.Cluster_RollBackConfig_FullMethodName,
		nodev1.Cluster_AddUser_FullMethodName,
		nodev1.Cluster_RevokeUser_FullMethodName,
		nodev1.Cluster_RotateRoots_FullMethodName,
		nodev1.Cluster_ReplaceImageKey_FullMethodName,
		nodev1.Cluster_ReplaceRecoveryKey_FullMethodName,
		nodev1.Machine_GetBootKeys_FullMethodName,
		nodev1.Machine_ReadBootFile_FullMethodName,
		nodev1.Machine_ReplaceBootKeys_FullMethodName,
		nodev1.Host_ReadFile_FullMethodName,
		nodev1.Host_Capture_FullMethodName,
		nodev1.Host_Debug_FullMethodName,
		nodev1.Machine_ExamineDisk_FullMethodName,
		nodev1.Machine_AdoptDisk_FullMethodName,
		nodev1.Machine_WipeDisk_FullMethodName,
		nodev1.Machine_RepairDisk_FullMethodName,
		nodev1.Machine_BackUpDisk_FullMethodName,
		nodev1.Machine_Update_FullMethodName,
		nodev1.Machine_TrySlot_FullMethodName,
		nodev1.Machine_Snapshot_FullMethodName,
		nodev1.Recovery_DeleteBackup_FullMethodName,
		nodev1.Machine_PlanReset_FullMethodName,
		nodev1.Machine_Unlock_FullMethodName,
		nodev1.Machine_Reset_FullMethodName,
		nodev1.Recovery_Restore_FullMethodName,
		nodev1.Recovery_RecoverQuorum_FullMethodName:
		return membership.Admin
	}
	return ""
}

// rescues reports whether a call shows nothing of what is encrypted, or could lead to that.
func rescues(method string) bool {
	switch method {
	case nodev1.Node_Contact_FullMethodName,
		nodev1.Node_Status_FullMethodName,
		nodev1.Node_ListServices_FullMethodName,
		nodev1.Node_Logs_FullMethodName,
		nodev1.Machine_RepairDisk_FullMethodName,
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

func require(u membership.User, least membership.Role) error {
	switch {
	case u.Name == "":
		return denied(reason.UnknownKey.New("this key is not one of the node's users"))
	case u.Revoked:
		return denied(reason.UserRevoked.Wrap(fmt.Errorf("the user %s is revoked", u.Name)))
	case least == "":
		return status.Error(codes.PermissionDenied, "no role may make this call")
	case !u.Role.Includes(least):
		err := fmt.Errorf("this needs the role %s, and %s has the role %s", least, u.Name, u.Role)
		return denied(reason.RoleTooLow.Wrap(err))
	}
	return nil
}

// authorise is asked for every call, since access changes while connections last.
func (s *server) authorise(ctx context.Context, method string) (membership.User, error) {
	a := s.access()
	u := a.caller(connection(ctx))
	if a.adoptable && (method == nodev1.Node_Contact_FullMethodName || method == nodev1.Node_Adopt_FullMethodName) ||
		u.Role == recoveryRole &&
			(method == nodev1.Node_Status_FullMethodName || method == nodev1.Cluster_AddUser_FullMethodName || method == nodev1.Machine_Unlock_FullMethodName) {
		return u, nil
	}
	if a.rescue && u.Name != "" && !rescues(method) {
		return u, refusal(reason.RescueMode.New("until the node has read its identity, " +
			"it serves only its status, logs and backups, power, unlock, repair and reset"))
	}
	return u, require(u, leastRole(method))
}

// catchCall and catchStream come before the guards, which read what any stranger has sent. A panic would end PID 1.
func (s *server) catchCall(
	ctx context.Context,
	request any,
	_ *grpc.UnaryServerInfo,
	next grpc.UnaryHandler,
) (reply any, err error) {
	err = graph.Catch(s.service, func() (err error) {
		reply, err = next(ctx, request)
		return err
	})
	return reply, err
}

func (s *server) catchStream(
	service any,
	stream grpc.ServerStream,
	_ *grpc.StreamServerInfo,
	next grpc.StreamHandler,
) error {
	return graph.Catch(s.service, func() error { return next(service, stream) })
}

func (s *server) guardCall(
	ctx context.Context,
	request any,
	info *grpc.UnaryServerInfo,
	handle grpc.UnaryHandler,
) (reply any, err error) {
	u, err := s.authorise(ctx, info.FullMethod)
	audited := err != nil || leastRole(info.FullMethod) != membership.Reader ||
		info.FullMethod == nodev1.Node_IssueKubernetesCredential_FullMethodName
	if err == nil {
		reply, err = s.catchCall(ctx, request, info, handle) // so that it is audited even if it panics
	}
	// A handler may refuse by what is asked for.
	if message, _ := request.(proto.Message); audited || status.Code(err) == codes.PermissionDenied {
		s.audit(ctx, u, info.FullMethod, message, status.Code(err).String())
	}
	return reply, err
}

func (s *server) guardStream(
	service any,
	stream grpc.ServerStream,
	info *grpc.StreamServerInfo,
	handle grpc.StreamHandler,
) error {
	ctx := stream.Context()
	u, err := s.authorise(ctx, info.FullMethod)
	if err != nil {
		s.audit(ctx, u, info.FullMethod, nil, status.Code(err).String())
		return err
	}
	if leastRole(info.FullMethod) != membership.Reader {
		stream = &auditedStream{
			stream,
			func(first proto.Message) { s.audit(ctx, u, info.FullMethod, first, "Started") },
		}
	}
	// Returning ends the stream, whatever its handler is waiting for.
	done, recheck := make(chan error, 1), time.NewTicker(recheckEvery)
	defer recheck.Stop()
	go func() { done <- graph.Catch(s.service, func() error { return handle(service, stream) }) }()
	for err == nil {
		select {
		case err := <-done:
			return err
		case <-recheck.C:
			_, err = s.authorise(ctx, info.FullMethod)
		}
	}
	return err
}
