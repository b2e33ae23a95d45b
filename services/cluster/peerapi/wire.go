package peerapi

import (
	"cmp"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

const (
	protocol = "keelson-peer/1"
	// A controller's certificate has these two organisations. The second ends with the revision of its list.
	controllerGroup = "keelson:controllers"
	revisionGroup   = "keelson:revision:"
)

// The calls.
const (
	callJoin        = "join"
	callReadmit     = "readmit"
	callFollow      = "follow"
	callKnock       = "knock"
	callSecrets     = "secrets"
	callCredentials = "credentials"
	callSettings    = "settings"
	callCertify     = "certify"
	callTookStep    = "took-step"
	callTime        = "time"
	callCapture     = "capture"
	callCopy        = "copy"
)

// A request has the fields of all calls. The package comment says which call uses which.
type request struct {
	Call   string `json:"call"`
	Name   string `json:"name"`
	BootID string `json:"bootID,omitempty"`
	// Revision is that of the caller's list. Only a controller with a later one can tell that the caller was removed.
	Revision int64 `json:"revision,omitempty"`
	// Release is what the caller runs, in "join" and "follow". A node of the first release sends none.
	Release release.Release `json:"release,omitzero"`
	// Site is where the caller runs, in "follow".
	Site membership.Site `json:"site,omitzero"`

	// Token is only the token's ID. Proof shows that the caller knows its secret.
	Token     string `json:"token,omitempty"`
	Proof     []byte `json:"proof,omitempty"`
	MachineID string `json:"machineID,omitempty"`
	// Hardware lets a Node document claim the machine. Unnamed says that the machine has made its name up, and takes
	// the name of such a document instead.
	Hardware config.Hardware `json:"hardware,omitzero"`
	Unnamed  bool            `json:"unnamed,omitempty"`

	Records []*membership.Record `json:"records,omitempty"`
	Keys    kubecerts.Keys       `json:"keys,omitempty"`
	Report  nodeconfig.Report    `json:"report,omitzero"`
	Step    int64                `json:"step,omitempty"`
	Offer   CopyOffer            `json:"offer,omitzero"`
	// Revocations are the caller's, for a controller that has been restored from an older backup.
	Revocations revocation.List `json:"revocations,omitzero"`
}

// A reply has the fields of all calls.
type reply struct {
	Refusal *membership.Refusal `json:"refusal,omitempty"`
	Error   string              `json:"error,omitempty"`
	// Code is the reason code of Error. A node of the first release sends none.
	Code reason.Code `json:"code,omitempty"`

	Proof       []byte                 `json:"proof,omitempty"`
	Welcome     *welcome               `json:"welcome,omitempty"`
	Update      *membership.Update     `json:"update,omitempty"`
	Secrets     *pki.Secrets           `json:"secrets,omitempty"`
	Credentials *kubecerts.Grant       `json:"credentials,omitempty"`
	Settings    *nodeconfig.Assignment `json:"settings,omitempty"`
	Certified   *certified             `json:"certified,omitempty"`
	Time        time.Time              `json:"time,omitzero"`
	Wanted      bool                   `json:"wanted,omitempty"`
	// Controllers tell a controller that knocks with an old list where it can get the new one.
	Controllers []netip.Addr `json:"controllers,omitempty"`
}

// certified is a member's certificate for the node API, with its chain, and the CAs of that API. Both are PEM.
type certified struct {
	Certificate []byte `json:"certificate"`
	Trust       []byte `json:"trust"`
}

// A welcome has the parts of a new member's identity that the cluster supplies.
type welcome struct {
	Name string `json:"name"`
	certified
	Owner   seed.Owner     `json:"owner"`
	Cluster config.Cluster `json:"cluster"`
}

var errIncomplete = errors.New("the controller's answer is incomplete")

// failureReply returns the reply that reports an error.
func failureReply(err error) reply {
	if refusal, ok := errors.AsType[*membership.Refusal](err); ok {
		return reply{Refusal: refusal}
	}
	return reply{Error: err.Error(), Code: reason.Of(err)}
}

// failure returns the error that the reply reports, or nil.
func (r reply) failure() error {
	switch {
	case r.Refusal != nil:
		return r.Refusal
	case r.Error == "":
		return nil
	case r.Code == "":
		return errors.New(r.Error)
	default:
		return r.Code.New(r.Error)
	}
}

// joinFailures returns one error for a call that has failed at each of several controllers. It has the first code that
// any of them has. It is never a [membership.Refusal], since it is not one controller's word.
func joinFailures(failures []error) error {
	var texts []string
	var code reason.Code
	for _, err := range failures {
		texts = append(texts, err.Error())
		code = cmp.Or(code, reason.Of(err))
	}
	return reply{Error: cmp.Or(strings.Join(texts, "; "), "there is no controller to ask"), Code: code}.failure()
}
