package conn

import (
	"crypto/x509"
	"slices"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/cli/state"
)

// isForAnyMachine reports whether a call only looks at a machine, mends it or wipes it. A node that was removed, or has
// not joined, needs those. Any other call may carry secrets or data, or is answered in the cluster's name.
func isForAnyMachine(method string) bool {
	return strings.HasPrefix(method, "/"+nodev1.Host_ServiceDesc.ServiceName+"/") || slices.Contains([]string{
		nodev1.Node_Status_FullMethodName,
		nodev1.Node_ListServices_FullMethodName,
		nodev1.Node_RestartService_FullMethodName,
		nodev1.Node_Logs_FullMethodName,
		nodev1.Node_Profile_FullMethodName,
		nodev1.Node_ListImages_FullMethodName,
		nodev1.Node_RemoveImages_FullMethodName,
		nodev1.Node_Reboot_FullMethodName,
		nodev1.Node_Shutdown_FullMethodName,
		nodev1.Node_ListNodes_FullMethodName,
		nodev1.Node_Tunnel_FullMethodName,
		nodev1.Node_Locate_FullMethodName,
		nodev1.Node_ListCertificates_FullMethodName,
		nodev1.Machine_Update_FullMethodName,
		nodev1.Machine_TrySlot_FullMethodName,
		nodev1.Machine_Snapshot_FullMethodName,
		nodev1.Machine_Reset_FullMethodName,
		nodev1.Machine_PlanReset_FullMethodName,
		nodev1.Machine_ExamineDisk_FullMethodName,
		nodev1.Machine_WipeDisk_FullMethodName,
		nodev1.Machine_GetMirror_FullMethodName,
		nodev1.Machine_RebuildMirror_FullMethodName,
		nodev1.Machine_UseMirrorHalf_FullMethodName,
		nodev1.Machine_RepairDisk_FullMethodName,
		nodev1.Machine_BackUpDisk_FullMethodName,
		nodev1.Machine_GetBootKeys_FullMethodName,
		nodev1.Machine_ReadBootFile_FullMethodName,
		nodev1.Recovery_TakeBackup_FullMethodName,
		nodev1.Recovery_ListBackups_FullMethodName,
		nodev1.Recovery_FetchBackup_FullMethodName,
		nodev1.Recovery_DeleteBackup_FullMethodName,
		nodev1.Recovery_ListVolumeDirectories_FullMethodName,
	}, method)
}

// guard keeps all other calls from a node that fails a check, and notes in the session whether this one does.
// It also keeps every call from another node than the first: gRPC connects again unasked, and a load balancer, or an
// address that has changed hands, then leads elsewhere.
func (s *Session) guard(check func(*x509.Certificate) error) {
	s.outsider = check(s.Certificate()) != nil
	first := s.Certificate().Subject.CommonName
	s.Guard(func(method string, node *x509.Certificate) error {
		if name := node.Subject.CommonName; name != first {
			return status.Errorf(codes.Unavailable, "the connection to %s has ended, and %s answers now", first, name)
		}
		if isForAnyMachine(method) {
			return nil
		}
		return check(node)
	})
}

// checkKey refuses a key that the home knows to be revoked. Its certificate is as good as a member's.
func (c Cluster) checkKey(cluster state.Cluster, node *x509.Certificate) error {
	lists, err := c.Home.Revocations(cluster.Local)
	if err != nil {
		return distrust("", "cannot tell whether it was removed: "+err.Error())
	}
	key := revocation.Digest(node.RawSubjectPublicKeyInfo)
	if slices.ContainsFunc(lists, func(l revocation.List) bool { return slices.Contains(l.Nodes, key) }) {
		return distrust(reason.NodeRemoved, `it has the key of a node that was removed, so nothing was sent to it; `+
			`"keelson nodes readmit" takes a node back`)
	}
	return nil
}

// checkCertified is for a node that has proved a seed's secret. A removed node's disk has that secret too, and no
// rotation replaces it, so it does not stand in for a certificate once the home has pinned the CAs.
func (c Cluster) checkCertified(cluster state.Cluster, name string, node *x509.Certificate) error {
	cas, err := pki.Trust([]byte(cluster.CAs))
	if err != nil || cas.Vouch(node) != nil || node.Subject.CommonName != name {
		return distrust("", "it knows its seed's secret, but has no certificate of this cluster's, "+
			`so nothing was sent to it; "keelson status" shows why`)
	}
	return c.checkKey(cluster, node)
}

// distrust returns an error that gRPC passes on as it is.
func distrust(code reason.Code, message string) error {
	s, err := status.New(codes.Unauthenticated, message).
		WithDetails(&errdetails.ErrorInfo{Domain: reason.Domain, Reason: string(code)})
	if err != nil {
		return err
	}
	return s.Err()
}
