package conn

import (
	"cmp"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/reason"
)

// RevokedAdvice is what a revoked user can do.
const RevokedAdvice = `an admin can add this home's key again, with "keelson users add"`

// A RevokedError is a member's refusal to give its status, which every role may ask for. Waiting does not end it.
type RevokedError struct {
	// Message is the node's.
	Message string
}

func (r RevokedError) Error() string { return r.Message + "; " + RevokedAdvice }

// Reason is the same whatever the node's release.
func (r RevokedError) Reason() reason.Code { return reason.UserRevoked }

// Unwrap makes [IsDenied] hold too.
func (r RevokedError) Unwrap() error { return deniedError(r.Message) }

// IsRevoked reports whether an error holds a [RevokedError].
func IsRevoked(err error) bool {
	_, ok := errors.AsType[RevokedError](err)
	return ok
}

// A deniedError is a node's answer that this home's key may not make a call.
type deniedError string

func (d deniedError) Error() string { return string(d) }

// IsDenied reports whether a node has answered that this home's key may not make a call.
func IsDenied(err error) bool {
	_, ok := errors.AsType[deniedError](Plain(err))
	return ok
}

// ErrUnknownKey says that a node has rejected the user's key in the TLS handshake. It does not count as a denial,
// since a machine that is starting knows no key yet.
var ErrUnknownKey = reason.UnknownKey.New(
	`it does not know this home's key; an admin can add it, and "keelson recover access" needs none`)

var errUntrustedNode = reason.UntrustedNode.New(
	`its certificate is not this cluster's; if its console says that its disks are locked, run "keelson recover disk"`)

// Named puts a name before an error, which it makes [Plain]. It returns nil for nil.
func Named(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, Plain(err))
}

type statusError interface {
	error
	GRPCStatus() *status.Status
}

// Plain replaces an error that holds a gRPC status with one in an operator's words, and keeps its reason code.
// The result has no gRPC status, so look at that first. Any other error is returned as it is.
func Plain(err error) error {
	failure, ok := errors.AsType[statusError](err)
	if !ok {
		return err
	}
	s, code := failure.GRPCStatus(), reason.Of(failure)
	switch {
	case s.Code() == codes.PermissionDenied:
		return cmp.Or(code, reason.AccessDenied).Wrap(deniedError(s.Message()))
	case s.Code() != codes.Unavailable && s.Code() != codes.DeadlineExceeded:
		return code.New(s.Message())
	case code == reason.UnknownKey:
		return ErrUnknownKey
	case code == reason.UntrustedNode:
		return errUntrustedNode
	default:
		return cmp.Or(code, reason.NodeUnreachable).New("the node API does not answer (" + s.Message() + ")")
	}
}
