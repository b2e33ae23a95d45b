package membership

import "fmt"

// A Kind says why something was refused.
type Kind string

// The kinds of refusal.
const (
	Invalid  Kind = "invalid"
	NotFound Kind = "not-found"
	Denied   Kind = "denied"
	Unsafe   Kind = "unsafe"
	// Removed and Cloned are a controller's verdicts on a member.
	Removed Kind = "removed"
	Cloned  Kind = "cloned"
)

// A Refusal is an error that asking again will not mend.
type Refusal struct {
	Kind   Kind   `json:"kind"`
	Reason string `json:"reason"`
}

func (r *Refusal) Error() string { return r.Reason }

// Refuse returns a [Refusal], whose reason is formatted as by [fmt.Sprintf].
func Refuse(kind Kind, format string, args ...any) error {
	return &Refusal{kind, fmt.Sprintf(format, args...)}
}
