package namespaces

import (
	"testing"

	"github.com/moby/sys/user"
)

func TestRootGivesNodesIDsThatNobodyElseHas(t *testing.T) {
	for name, c := range map[string]struct {
		mapped []user.IDMap
		want   span
	}{
		"a host":                          {[]user.IDMap{{Count: 1<<32 - 1}}, span{unusedID, maxIDs}},
		"a container with many IDs":       {[]user.IDMap{{Count: 1e9}}, span{1e9 - maxIDs, maxIDs}},
		"a container with twice the need": {[]user.IDMap{{Count: 3 * minIDs}}, span{minIDs, 2 * minIDs}},
		"a user with subordinate IDs":     {[]user.IDMap{{Count: 1}, {ID: 1, Count: minIDs}}, span{1, minIDs}},
		"a container with one too few":    {[]user.IDMap{{Count: minIDs}}, span{1, minIDs - 1}},
		"root alone":                      {[]user.IDMap{{Count: 1}}, span{}},
	} {
		if got := spareIn(c.mapped); got != c.want {
			t.Errorf("in %s nodes get %+v, and should get %+v", name, got, c.want)
		}
	}
}
