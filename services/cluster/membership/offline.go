package membership

import (
	"errors"
	"fmt"
)

// ListIn returns the membership in the data of an etcd that does not run, given its values and revisions by key.
// The list has no records, since those are not in etcd.
func ListIn(values map[string][]byte, revisions map[string]int64) (List, error) {
	whole := Update{Whole: true, Revision: revisions[revisionKey]}
	if whole.Revision == 0 {
		return List{}, errors.New("it holds no membership")
	}
	for key, value := range values {
		if err := whole.addStored(key, value); err != nil {
			return List{}, fmt.Errorf("%s: %w", key, err)
		}
	}
	return List{}.with(whole), nil
}
