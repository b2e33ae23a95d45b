package membership

import (
	"errors"
	"fmt"
	"strings"
)

// RosterIn returns the membership in the data of an etcd that does not run, given its values and revisions by key.
// It has no records, since those are not in etcd.
func RosterIn(values map[string][]byte, revisions map[string]int64) (Roster, error) {
	whole := Update{Whole: true, Revision: revisions[revisionKey]}
	if whole.Revision == 0 {
		return Roster{}, errors.New("it holds no membership")
	}
	for key, value := range values {
		var err error
		if strings.HasPrefix(key, membersPrefix) {
			var m *Member
			m, err = memberFormat.Decode(value)
			whole.Members = append(whole.Members, m)
		} else if key == keysKey {
			whole.Keys, err = keysFormat.Decode(value)
		}
		if err != nil {
			return Roster{}, fmt.Errorf("%s: %w", key, err)
		}
	}
	return Roster{}.with(whole), nil
}
