package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/reason"
)

// alertBadCertificate is the TLS alert with which a node turns away a key that it does not know.
const alertBadCertificate tls.AlertError = 42

// A callError is a gRPC error that also answers [reason.Of]. Its text and its status are those of the error within.
type callError struct {
	error
	status *status.Status
	code   reason.Code
}

func (e *callError) Unwrap() error              { return e.error }
func (e *callError) GRPCStatus() *status.Status { return e.status }
func (e *callError) Reason() reason.Code        { return e.code }

// withReason returns an error that has no code as it is, which matters for io.EOF.
func withReason(err error) error {
	s, isStatus := status.FromError(err)
	if err == nil || !isStatus {
		return err
	}
	code := reasonOf(s)
	if code == "" {
		return err
	}
	return &callError{error: err, status: s, code: code}
}

func reasonOf(s *status.Status) reason.Code {
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == reason.Domain {
			return reason.Code(info.GetReason())
		}
	}
	// gRPC keeps only the text of an error from the TLS handshake.
	switch {
	case s.Code() != codes.Unavailable && s.Code() != codes.DeadlineExceeded:
		return ""
	case strings.Contains(s.Message(), alertBadCertificate.Error()):
		return reason.UnknownKey
	case strings.Contains(s.Message(), x509.UnknownAuthorityError{}.Error()):
		return reason.UntrustedNode
	default:
		return ""
	}
}

func callWithReason(
	ctx context.Context,
	method string,
	request, reply any,
	conn *grpc.ClientConn,
	invoke grpc.UnaryInvoker,
	options ...grpc.CallOption,
) error {
	return withReason(invoke(ctx, method, request, reply, conn, options...))
}

func streamWithReason(
	ctx context.Context,
	desc *grpc.StreamDesc,
	conn *grpc.ClientConn,
	method string,
	open grpc.Streamer,
	options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		return nil, withReason(err)
	}
	return reasonStream{stream}, nil
}

// A reasonStream gives its code to the error that ends a stream, which gRPC always returns from RecvMsg.
type reasonStream struct{ grpc.ClientStream }

func (s reasonStream) RecvMsg(into any) error { return withReason(s.ClientStream.RecvMsg(into)) }
