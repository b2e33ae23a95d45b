package main

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// named puts a node's name before an error.
func named(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, plain(err))
}

// A denial is a node's refusal of this home's key.
type denial string

func (d denial) Error() string { return string(d) }

func denied(err error) bool {
	_, ok := errors.AsType[denial](plain(err))
	return ok
}

// A revokedError is a member's refusal to give its status, which every role may ask for. Waiting does not end it.
type revokedError struct{ denial }

const revokedAdvice = `an admin can add this home's key again, with "keelson users add"`

func (r revokedError) Error() string { return string(r.denial) + "; " + revokedAdvice }
func (r revokedError) Unwrap() error { return r.denial }

func revoked(err error) bool {
	_, ok := errors.AsType[revokedError](err)
	return ok
}

// errUnknownKey is no denial, since a machine that is starting knows no key yet.
var errUnknownKey = errors.New(`it does not know this home's key; an admin can add it, ` +
	`and "keelson recover access" needs none`)

// plain takes gRPC's wrapping off an error.
func plain(err error) error {
	failure, ok := errors.AsType[interface {
		error
		GRPCStatus() *status.Status
	}](err)
	if !ok {
		return err
	}
	if s := failure.GRPCStatus(); s.Code() == codes.PermissionDenied {
		return denial(s.Message())
	} else if s.Code() != codes.Unavailable && s.Code() != codes.DeadlineExceeded {
		return errors.New(s.Message())
	}
	if strings.Contains(failure.GRPCStatus().Message(), "tls: bad certificate") {
		return errUnknownKey
	}
	if strings.Contains(failure.GRPCStatus().Message(), "certificate signed by unknown authority") {
		return errors.New(
			`its certificate is not this cluster's; if its console says that its disks are locked, run "keelson recover disk"`,
		)
	}
	return fmt.Errorf("the node API does not answer (%s)", failure.GRPCStatus().Message())
}
