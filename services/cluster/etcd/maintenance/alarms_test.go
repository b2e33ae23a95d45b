package maintenance

import "testing"

func TestAnAlarmIsClearedOnlyWhenItsCauseIsGone(t *testing.T) {
	for name, c := range map[string]struct {
		alarm alarm
		want  remedy
	}{
		"still full":                  {alarm{noSpace: true, own: true, isMember: true}, leave},
		"room again":                  {alarm{noSpace: true, own: true, quorate: true, roomy: true}, disarm},
		"a healthy member was full":   {alarm{noSpace: true, isMember: true, quorate: true, roomy: true}, leave},
		"an absent member was full":   {alarm{noSpace: true, isMember: true, roomy: true}, disarm},
		"another member differs":      {alarm{isMember: true, leads: true, hasPeers: true}, removeMemberAndDisarm},
		"it does not know that yet":   {alarm{isMember: true, quorate: true, leads: true, hasPeers: true}, leave},
		"it has been removed":         {alarm{leads: true, hasPeers: true}, disarm},
		"this member is a follower":   {alarm{isMember: true, hasPeers: true}, leave},
		"the leader itself differs":   {alarm{own: true, isMember: true, leads: true, hasPeers: true}, leave},
		"all differ":                  {alarm{noMajority: true, leads: true, hasPeers: true}, leave},
		"all differed, and one stays": {alarm{noMajority: true, leads: true}, disarm},
	} {
		if got := c.alarm.remedy(); got != c.want {
			t.Errorf("%s: the remedy is %d, want %d", name, got, c.want)
		}
	}
}
