// Package reason holds the codes that say why something failed or needs attention.
//
// Programs act on a code, never on the sentence beside it, which may be reworded in any release. A code keeps its
// name and its meaning. A later release may add codes, and a node of the first release sends none, so a program must
// have a safe answer to a code that is empty or that it does not know.
package reason

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

// A Code names one cause, in the style of the reasons of Kubernetes' conditions.
type Code string

// New returns an error with a text and this code.
func (c Code) New(text string) error { return c.Wrap(errors.New(text)) }

// Wrap gives an error this code, and leaves its text as it is. It returns nil for nil.
func (c Code) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return &coded{code: c, err: err}
}

// Of returns the outermost code that an error carries, or "" if it has none.
func Of(err error) Code {
	if carrier, ok := errors.AsType[Carrier](err); ok {
		return carrier.Reason()
	}
	return ""
}

// A Carrier is an error that has a code.
type Carrier interface {
	error
	Reason() Code
}

type coded struct {
	code Code
	err  error
}

func (e *coded) Error() string { return e.err.Error() }
func (e *coded) Unwrap() error { return e.err }
func (e *coded) Reason() Code  { return e.code }

// An Entry explains a code to an operator.
type Entry struct {
	Code Code
	// Meaning is one sentence that says what has happened.
	Meaning string
	// Advice says what to do. In it, "{keelson}" stands for the CLI as it is called for the node at hand,
	// "{node}" for that node's name and "{service}" for the service's.
	Advice string
}

// AdviceFor returns the advice with its placeholders filled in. Either name may be "" if it is not known.
func (e Entry) AdviceFor(node, service string) string {
	cli := "keelson"
	if node != "" {
		cli += " --node " + node
	}
	return strings.NewReplacer(
		"{keelson}", cli,
		"{node}", cmp.Or(node, "NODE"),
		"{service}", cmp.Or(service, "SERVICE"),
	).Replace(e.Advice)
}

// Catalog returns every code that this release knows.
func Catalog() []Entry {
	return slices.Concat(
		serviceCodes(),
		nodeCodes(),
		clusterCodes(),
		workloadCodes(),
		kubernetesCodes(),
		apiCodes(),
		warningCodes(),
		hardwareCodes(),
		cliCodes(),
	)
}

// Lookup returns the entry of a code, and whether this release knows it.
func Lookup(code Code) (Entry, bool) {
	for _, entry := range Catalog() {
		if entry.Code == code {
			return entry, true
		}
	}
	return Entry{}, false
}
