package platform

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// An awsSession speaks IMDSv2, which every instance offers. It never asks without a token.
type awsSession struct {
	m     Machine
	token string
}

// text returns the value of a key under meta-data.
func (s *awsSession) text(ctx context.Context, key string) (string, error) {
	body, _, err := s.ask(ctx, "meta-data/"+key)
	return strings.TrimSpace(string(body)), err
}

// ask gets a new token if there is none, or the server refuses the old one.
func (s *awsSession) ask(ctx context.Context, path string) ([]byte, http.Header, error) {
	get := func() ([]byte, http.Header, error) {
		header := map[string]string{"X-aws-ec2-metadata-token": s.token}
		return s.m.ask(ctx, request{url: metadataURL + "/latest/" + path, header: header})
	}
	if s.token != "" {
		body, header, err := get()
		if status, _ := errors.AsType[StatusError](err); status.Code != http.StatusUnauthorized {
			return body, header, err
		}
	}
	if err := s.renew(ctx); err != nil {
		return nil, nil, err
	}
	return get()
}

func (s *awsSession) renew(ctx context.Context) error {
	token, _, err := s.m.ask(ctx, request{
		method: http.MethodPut,
		url:    metadataURL + "/latest/api/token",
		header: map[string]string{"X-aws-ec2-metadata-token-ttl-seconds": "21600"}, // the longest
	})
	switch status, _ := errors.AsType[StatusError](err); status.Code {
	case http.StatusForbidden:
		const remedy = "aws ec2 modify-instance-metadata-options --http-endpoint enabled"
		return fmt.Errorf("%w; if the instance's metadata is turned off, turn it on with %q", err, remedy)
	case http.StatusNotFound:
		return errors.New(status.Error()) // unwrapped, lest it pass for a missing key
	}
	s.token = strings.TrimSpace(string(token))
	return err
}
