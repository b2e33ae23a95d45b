package nodeapi

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/inspect"
)

// A callError is a gRPC status with a reason code, which may be empty.
//
// Never use [reason.Code.Wrap] on a gRPC error: gRPC would put "rpc error: code = ..." into the message.
type callError struct {
	status *status.Status
	reason reason.Code
}

func (e *callError) Error() string              { return e.status.Err().Error() }
func (e *callError) GRPCStatus() *status.Status { return e.status }
func (e *callError) Reason() reason.Code        { return e.reason }

// withStatus gives an error a gRPC status code, and keeps its text and its reason code.
func withStatus(code codes.Code, err error) error {
	return &callError{status: status.New(code, valid(err.Error())), reason: reason.Of(err)}
}

// withReason gives an error another reason code, and keeps its gRPC status.
func withReason(code reason.Code, err error) error {
	return &callError{status: status.Convert(err), reason: code}
}

func invalid(err error) error { return withStatus(codes.InvalidArgument, err) }
func denied(err error) error  { return withStatus(codes.PermissionDenied, err) }

// refusal makes an error a failed precondition, unless it is nil or has a status already.
func refusal(err error) error {
	if _, hasStatus := status.FromError(err); hasStatus {
		return err
	}
	return withStatus(codes.FailedPrecondition, err)
}

// toStatus gives a [membership.Refusal] the status that fits its kind. Other errors pass unchanged.
func toStatus(err error) error {
	refused, ok := errors.AsType[*membership.Refusal](err)
	switch {
	case !ok:
		return err
	case refused.Kind == membership.Invalid:
		return invalid(err)
	case refused.Kind == membership.NotFound:
		return withStatus(codes.NotFound, err)
	default:
		return withStatus(codes.FailedPrecondition, err)
	}
}

// fileStatus gives a status to the errors of a file that is missing or private. Other errors pass unchanged.
func fileStatus(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return withStatus(codes.NotFound, err)
	case errors.Is(err, inspect.ErrPrivate):
		return denied(err)
	default:
		return err
	}
}

// runtimeFailure drops containerd's own status code, which a caller would take for the node API's.
func runtimeFailure(err error) error { return withStatus(codes.Internal, err) }

// callWithReason and streamWithReason are the outermost interceptors, so that every failure leaves with a code.
func callWithReason(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	reply, err := next(ctx, request)
	return reply, attachReason(err)
}

func streamWithReason(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	return attachReason(next(service, stream))
}

// attachReason returns the status that gRPC would send for an error, with the reason code among its details.
func attachReason(err error) error {
	if err == nil {
		return nil
	}
	s, hasStatus := status.FromError(err)
	if !hasStatus {
		s = status.FromContextError(err)
	}
	code := cmp.Or(reason.Of(err), generalReason(s.Code()))
	info := &errdetails.ErrorInfo{Domain: reason.Domain, Reason: string(code)}
	detailed, detailErr := status.New(s.Code(), valid(s.Message())).WithDetails(info)
	if detailErr != nil {
		return err
	}
	return detailed.Err()
}

// generalReason is the code of an error that carries none.
func generalReason(code codes.Code) reason.Code {
	switch code {
	case codes.InvalidArgument, codes.OutOfRange:
		return reason.InvalidRequest
	case codes.NotFound:
		return reason.NotFound
	case codes.PermissionDenied, codes.Unauthenticated:
		return reason.AccessDenied
	case codes.FailedPrecondition, codes.Aborted, codes.AlreadyExists:
		return reason.CallRefused
	case codes.Canceled, codes.DeadlineExceeded, codes.Unavailable:
		return reason.CallInterrupted
	default:
		return reason.CallFailed
	}
}

// valid replaces what is not UTF-8 in a text, since one stray byte would make a whole reply unsendable.
func valid(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

func allValid(texts []string) []string {
	for i, text := range texts {
		texts[i] = valid(text)
	}
	return texts
}
