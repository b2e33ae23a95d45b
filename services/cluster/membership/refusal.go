package membership

import (
	"fmt"

	"github.com/keelson-os/keelson/api/reason"
)

// A Kind is the broad class of a refusal. Kinds are sent between nodes, and every release knows them all.
type Kind string

// The kinds of refusal.
const (
	Invalid  Kind = "invalid"
	NotFound Kind = "not-found"
	Denied   Kind = "denied"
	Unsafe   Kind = "unsafe"
	// Removed and Cloned tell the calling node that the cluster does not accept it.
	Removed Kind = "removed"
	Cloned  Kind = "cloned"
)

// A Refusal is an error that asking again will not fix.
type Refusal struct {
	Kind Kind   `json:"kind"`
	Text string `json:"reason"`
	// Code is set where callers tell one refusal from another. A node of the first release sends none.
	Code reason.Code `json:"code,omitempty"`
}

func (r *Refusal) Error() string { return r.Text }

// Reason returns the refusal's code, which may be empty. Two kinds imply a code, even from a node that sends none.
func (r *Refusal) Reason() reason.Code {
	switch r.Kind {
	case Removed:
		return reason.NodeRemoved
	case Cloned:
		return reason.NodeCloned
	default:
		return r.Code
	}
}

// Refuse returns a [Refusal] without a code. Its text is formatted as by [fmt.Sprintf].
func Refuse(kind Kind, format string, args ...any) error {
	return RefuseAs(kind, "", format, args...)
}

// RefuseAs returns a [Refusal] with a code.
func RefuseAs(kind Kind, code reason.Code, format string, args ...any) error {
	return &Refusal{Kind: kind, Text: fmt.Sprintf(format, args...), Code: code}
}
