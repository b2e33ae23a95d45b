package nodeapi

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/etcd/maintenance"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/identity"
)

// advise says what to do about a service that is a root cause.
func advise(node string, s graph.Status) string {
	command := func(text string) string {
		if node != "" {
			text = "--node " + node + " " + text
		}
		return `"keelson ` + text + `"`
	}
	if advice := adviseOnState(s, command); advice != "" {
		return advice
	}
	switch {
	case s.State == graph.Starting && s.Detail == "" && s.LastError == "", s.State == graph.Stopping:
		return "wait; if it lasts, read " + command("logs "+s.Name)
	case strings.HasPrefix(s.Detail, "the disks are locked"):
		return `if the firmware's settings changed by mistake, put them back; otherwise run "keelson recover disk"`
	case strings.HasPrefix(s.Detail, etcd.Damaged) && strings.Contains(s.Detail, "left as it is"):
		return `get a backup with "keelson backups fetch NAME", and run "keelson restore NAME"`
	case strings.HasPrefix(s.Detail, etcd.Damaged):
		return `wait; if the others have no quorum, run "keelson recover quorum"`
	case s.State == graph.Failed && strings.HasPrefix(s.LastError, etcd.Unkept):
		return "mend the cause, and it goes on by itself; for room, see " + command("backups list")
	case strings.HasPrefix(s.Detail, maintenance.Full):
		return `delete large or many objects with "keelson kubectl delete"; it then clears by itself`
	case strings.Contains(s.LastError, "keelson disks repair"):
		return "it is left unmounted; if the disk may be failing, copy it before you run " + command(
			"disks repair NAME",
		)
	case s.Name == "etcd-disk":
		return "compare the node's disks in the configuration with " + command("disks") +
			`; if the only controller's disk is dead, "keelson restore" a backup on it`
	case s.Name == "disks":
		return "compare the node's disks in the configuration with " + command("disks")
	case s.Name == "network" || s.Name == "address":
		return "check the cable, the DHCP server and the node's network settings against " + command("inspect links")
	case s.Name == "state" || s.Name == "data" || s.Name == "disk":
		return "nothing has been reformatted; check the disk with " + command("logs kernel")
	case s.Name == "identity":
		return "see the machine's console, and check its seed or token"
	case s.Name == "config" && strings.HasPrefix(s.Detail, "trying"):
		return `wait; "keelson config history" follows the rollout`
	case s.Name == "config" && strings.HasPrefix(s.Detail, "it undid"):
		return `mend the cause, and apply a new revision`
	case s.Name == "config" || s.Name == "relay" || strings.Contains(s.Detail, "no quorum"):
		return `bring back the controllers that "keelson nodes list" shows as disconnected; if they are gone for good, run "keelson recover quorum"`
	case s.Name == "node":
		return fmt.Sprintf(
			`read %s, and "keelson kubectl describe node %s"`,
			command("logs kubelet --severity warn"),
			node,
		)
	default:
		return "read " + command("logs "+s.Name)
	}
}

const startOver = `if another controller runs, "keelson reset" this node, which destroys its volumes and backups, ` +
	`and add it again; if not, "keelson restore" a backup on another machine`

// adviseOnState says what to do about a file of the state partition that is missing or unreadable. Otherwise it is "".
func adviseOnState(s graph.Status, command func(string) string) string {
	trouble := s.Detail
	if s.State == graph.Failed || trouble == "" {
		trouble = s.LastError
	}
	missing := func(path string) bool { return strings.HasPrefix(trouble, identity.Missing(path)) }
	unreadable := func(path string) bool { return strings.HasPrefix(trouble, path+": damaged ") }
	switch {
	case missing(layout.Settings):
		return "wait; the node fetches its settings again as soon as etcd has a quorum, or with a restore"
	case missing(layout.MemberList), s.Name == "seat" && trouble == peerapi.ErrNoneInTouch.Error():
		return "nothing has been changed; wait, if another controller runs; if this is the only one and it lasts, " +
			"run " + command("backups fetch NAME") + ` and "keelson restore NAME"`
	case missing(layout.Identity), unreadable(layout.Identity):
		return `nothing has been changed; save its backups with "keelson backups list --at ADDRESS" and ` +
			`"keelson backups fetch NAME --at ADDRESS"; ` + startOver
	case slices.ContainsFunc([]string{layout.Settings, layout.MemberList, layout.ControllerSecrets}, unreadable):
		return "nothing has been changed; " + startOver
	}
	return ""
}
