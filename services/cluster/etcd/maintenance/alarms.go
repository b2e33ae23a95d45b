package maintenance

import (
	"context"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
)

var errMembersDiffer = reason.EtcdMembersDiffer.New(
	"etcd's members hold different data, and serve none until one is rebuilt")

// hasAlarm reads the member's status, which needs no quorum. That lists each alarm as text, with the name of its type.
func hasAlarm(status *clientv3.StatusResponse, kind etcdserverpb.AlarmType) bool {
	return slices.ContainsFunc(status.Errors, func(text string) bool { return strings.Contains(text, kind.String()) })
}

// An alarm is what decides the remedy for one of etcd's alarms.
type alarm struct {
	noSpace bool // or else it says that the data differs
	// own says that it is about this member, and noMajority that it is about none, since all of them differ.
	own, noMajority bool
	// isMember says that the member which it is about is still in etcd, and quorate that it reports good health.
	isMember, quorate bool
	// These are about this member.
	roomy, leads, hasPeers bool
}

type remedy int

const (
	leave remedy = iota
	disarm
	removeMemberAndDisarm
)

func (a alarm) remedy() remedy {
	if a.noSpace {
		if a.roomy && (a.own || !a.quorate) { // a healthy member clears its own
			return disarm
		}
		return leave
	}
	switch {
	case !a.leads, a.own, a.noMajority && a.hasPeers:
		return leave
	case a.quorate: // it has yet to see the alarm, and so would not know that its data is damaged
		return leave
	case a.isMember: // no member serves until it is gone
		return removeMemberAndDisarm
	default:
		return disarm
	}
}

// clearAlarms disarms those whose cause is gone. The leader first removes a member that differs from the majority.
func (m maintainer) clearAlarms(ctx context.Context, status *clientv3.StatusResponse) error {
	s, _, err := m.measure(ctx)
	if err != nil {
		return err
	}
	alarms, err := m.etcd.AlarmList(ctx)
	if err != nil {
		return err
	}
	list, err := m.etcd.MemberList(ctx)
	if err != nil {
		return err
	}
	names := map[uint64]string{}
	for _, member := range list.Members {
		names[member.ID] = member.Name
	}
	self, view := status.Header.MemberId, m.members.View()
	for _, a := range alarms.Alarms {
		name, isMember := names[a.MemberID]
		facts := alarm{
			noSpace:    a.Alarm == etcdserverpb.AlarmType_NOSPACE,
			own:        a.MemberID == self,
			noMajority: a.MemberID == 0,
			isMember:   isMember,
			quorate:    isMember && view.Presence[name].Quorate,
			roomy:      s.roomy(),
			leads:      status.Leader == self,
			hasPeers:   len(list.Members) > 1,
		}
		if err := m.apply(ctx, facts.remedy(), a, name); err != nil {
			return err
		}
	}
	return nil
}

func (m maintainer) apply(ctx context.Context, r remedy, a *etcdserverpb.AlarmMember, memberName string) error {
	if r == leave {
		return nil
	}
	if r == removeMemberAndDisarm {
		graph.Log(ctx).Warn("removing a member whose data differs", "member", memberName)
		if _, err := m.etcd.MemberRemove(ctx, a.MemberID); err != nil {
			return err
		}
	}
	if _, err := m.etcd.AlarmDisarm(ctx, (*clientv3.AlarmMember)(a)); err != nil {
		return err
	}
	graph.Log(ctx).Info("cleared an alarm", "alarm", a.Alarm)
	return nil
}
