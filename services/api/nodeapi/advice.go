package nodeapi

import (
	"cmp"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
)

// A condition is a problem or a warning.
type condition struct {
	code    reason.Code
	message string
	// service is "" for a warning that is no service's.
	service string
}

// toMessage adds the advice, whose commands name the node unless its name is "".
func (c condition) toMessage(node string) *nodev1.Condition {
	return &nodev1.Condition{
		Reason:  string(c.code),
		Message: valid(c.message),
		Service: c.service,
		Advice:  advise(c.code, node, c.service),
	}
}

// problems returns the root causes of whatever keeps the node from being ready.
func problems(all []graph.Status) []condition {
	var found []condition
	for _, cause := range graph.RootCauses(all) {
		found = append(found, condition{
			code:    cmp.Or(cause.Reason, reason.ServiceFailed),
			message: graph.Explain(all, cause.Name),
			service: cause.Name,
		})
	}
	return found
}

// advise looks a code up. One that the catalog lacks, which a peer of a later release may send, gets the advice
// that fits any service.
func advise(code reason.Code, node, service string) string {
	entry, known := reason.Lookup(code)
	if !known {
		entry, _ = reason.Lookup(reason.ServiceFailed)
	}
	return entry.AdviceFor(node, service)
}
