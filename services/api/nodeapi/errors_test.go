package nodeapi

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// sentReason returns the code that a handler's error is sent with.
func sentReason(err error) reason.Code {
	for _, detail := range status.Convert(attachReason(err)).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == reason.Domain {
			return reason.Code(info.GetReason())
		}
	}
	return ""
}

func TestEveryFailureIsSentWithACodeAndItsOwnText(t *testing.T) {
	refused := func(kind membership.Kind) error { return membership.Refuse(kind, "boom") }
	for name, c := range map[string]struct {
		err     error
		status  codes.Code
		reason  reason.Code
		message string
	}{
		"success":        {nil, codes.OK, "", ""},
		"a plain error":  {errors.New("boom"), codes.Unknown, reason.CallFailed, "boom"},
		"a coded error":  {reason.NoLink.New("boom"), codes.Unknown, reason.NoLink, "boom"},
		"a coded status": {refusal(reason.NoLink.New("boom")), codes.FailedPrecondition, reason.NoLink, "boom"},
		"a bare status":  {status.Error(codes.Aborted, "boom"), codes.Aborted, reason.CallRefused, "boom"},
		"a hang-up":      {context.Canceled, codes.Canceled, reason.CallInterrupted, "context canceled"},
		"a stray byte":   {errors.New("b\xffm"), codes.Unknown, reason.CallFailed, "b\ufffdm"},
		"a missing file": {fileStatus(fs.ErrNotExist), codes.NotFound, reason.NotFound, "file does not exist"},
		"invalid":        {toStatus(refused(membership.Invalid)), codes.InvalidArgument, reason.InvalidRequest, "boom"},
		"not found":      {toStatus(refused(membership.NotFound)), codes.NotFound, reason.NotFound, "boom"},
		"unsafe":         {toStatus(refused(membership.Unsafe)), codes.FailedPrecondition, reason.CallRefused, "boom"},
		"a status twice": {refusal(invalid(io.EOF)), codes.InvalidArgument, reason.InvalidRequest, "EOF"},
		"another code":   {withReason(reason.NoSeed, invalid(io.EOF)), codes.InvalidArgument, reason.NoSeed, "EOF"},
	} {
		sent := status.Convert(attachReason(c.err))
		if sent.Code() != c.status || sent.Message() != c.message || sentReason(c.err) != c.reason {
			t.Errorf("%s: sent as %s %q with %q", name, sent.Code(), sent.Message(), sentReason(c.err))
		}
	}
}
