package nodeapi

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// recheckEvery is how soon an open stream ends, once the node knows that its user is revoked.
const recheckEvery = time.Second

// catchCall and catchStream turn a panic, which would end PID 1, into an error. They come before the guards, since
// those read what any stranger has sent.
func (s *server) catchCall(
	ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler,
) (reply any, err error) {
	err = graph.Catch(s.service, func() (err error) {
		reply, err = next(ctx, request)
		return err
	})
	return reply, err
}

func (s *server) catchStream(
	service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler,
) error {
	return graph.Catch(s.service, func() error { return next(service, stream) })
}

// authorise is asked for every call, since access changes while connections last.
func (s *server) authorise(ctx context.Context, method string) (membership.User, error) {
	a := s.access()
	user := a.caller(connection(ctx))
	return user, a.permit(user, method)
}

// guardCall authorises a call, and audits it when it has ended.
func (s *server) guardCall(
	ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler,
) (any, error) {
	message, _ := request.(proto.Message)
	user, err := s.authorise(ctx, info.FullMethod)
	if err != nil {
		s.audit(ctx, user, info.FullMethod, message, status.Code(err).String())
		return nil, err
	}
	reply, err := s.catchCall(ctx, request, info, handle) // so that it is audited even if it panics
	// A handler may deny a call for what it asks for, as Inspect does.
	if isAudited(info.FullMethod) || status.Code(err) == codes.PermissionDenied {
		s.audit(ctx, user, info.FullMethod, message, status.Code(err).String())
	}
	return reply, err
}

// guardStream authorises a stream for as long as it lasts, and audits it when it starts.
func (s *server) guardStream(
	service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler,
) error {
	ctx := stream.Context()
	user, err := s.authorise(ctx, info.FullMethod)
	if err != nil {
		s.audit(ctx, user, info.FullMethod, nil, status.Code(err).String())
		return err
	}
	if isAudited(info.FullMethod) {
		audit := func(first proto.Message) { s.audit(ctx, user, info.FullMethod, first, "Started") }
		stream = &auditedStream{ServerStream: stream, audit: audit}
	}
	recheck := time.NewTicker(recheckEvery)
	defer recheck.Stop()
	done := make(chan error, 1)
	go func() { done <- s.catchStream(service, stream, info, handle) }()
	for {
		select {
		case err := <-done:
			return err
		case <-recheck.C:
			if _, err := s.authorise(ctx, info.FullMethod); err != nil {
				return err // this ends the stream, whatever its handler is waiting for
			}
		}
	}
}
