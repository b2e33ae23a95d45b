package client_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/contact"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
)

func refusalWith(t *testing.T, domain string, code reason.Code) error {
	t.Helper()
	info := &errdetails.ErrorInfo{Domain: domain, Reason: string(code)}
	detailed, err := status.New(codes.FailedPrecondition, "boom").WithDetails(info)
	if err != nil {
		t.Fatal(err)
	}
	return detailed.Err()
}

func endOfLogs(ctx context.Context, c *client.Client) error {
	stream, err := c.Logs(ctx, &nodev1.LogsRequest{})
	if err != nil {
		return err
	}
	_, err = stream.Recv()
	return err
}

func TestAFailureHasTheNodesCodeAndIsOtherwiseUnchanged(t *testing.T) {
	for name, c := range map[string]struct {
		sent error
		want reason.Code
	}{
		"a code":            {refusalWith(t, reason.Domain, reason.QuorumNotLost), reason.QuorumNotLost},
		"a later release's": {refusalWith(t, reason.Domain, "Unheard"), "Unheard"},
		"another domain's":  {refusalWith(t, "example.com", reason.QuorumNotLost), ""},
		"the first release": {status.Error(codes.FailedPrecondition, "boom"), ""},
		"a TLS text within": {status.Error(codes.FailedPrecondition, "etcd: tls: bad certificate"), ""},
	} {
		node := (&fakeNode{failure: c.sent}).start(t)
		connected := node.connect(t, node.user, node.ca)
		_, callErr := connected.Reboot(t.Context(), &nodev1.RebootRequest{})
		streamErr := endOfLogs(t.Context(), connected)
		for _, err := range []error{callErr, streamErr} {
			if got := reason.Of(err); got != c.want {
				t.Errorf("%s: the code is %q, want %q", name, got, c.want)
			}
			s, isStatus := status.FromError(err)
			if !isStatus || !proto.Equal(s.Proto(), status.Convert(c.sent).Proto()) || err.Error() != c.sent.Error() {
				t.Errorf("%s: %q has become %q", name, c.sent, err)
			}
		}
	}
}

func TestAStreamThatEndsWellReturnsEOFItself(t *testing.T) {
	node := new(fakeNode).start(t)
	err := endOfLogs(t.Context(), node.connect(t, node.user, node.ca))
	if err != io.EOF { //nolint:errorlint // callers compare it so, as io.Reader allows
		t.Errorf("the stream ends with %#v", err)
	}
}

func TestANodeOfAnotherClusterIsNotTrusted(t *testing.T) {
	node := new(fakeNode).start(t)
	_, otherCA := newCertificate(t)
	c := node.connect(t, node.user, otherCA)
	_, callErr := c.Status(t.Context(), &nodev1.StatusRequest{})
	streamErr := endOfLogs(t.Context(), c)
	for _, err := range []error{callErr, streamErr} {
		if reason.Of(err) != reason.UntrustedNode || status.Code(err) != codes.Unavailable {
			t.Errorf("the code is %q: %v", reason.Of(err), err)
		}
	}
}

func TestAKeyThatTheNodeDoesNotKnowHasACode(t *testing.T) {
	node := new(fakeNode).start(t)
	stranger, _ := newCertificate(t)
	// The node's alert races with the client's first write, which may fail first on the closed connection.
	var err error
	for range 100 {
		_, err = node.connect(t, stranger, node.ca).Status(t.Context(), &nodev1.StatusRequest{})
		if reason.Of(err) == reason.UnknownKey {
			return
		}
	}
	t.Errorf("the code is %q: %v", reason.Of(err), err)
}

func TestAClientNeedsACA(t *testing.T) {
	if _, err := client.New("127.0.0.1:1", tls.Certificate{}, []byte("no PEM")); err == nil {
		t.Error("a client was made that trusts nothing")
	}
}

func TestContactReturnsTheCAsOfANodeThatProvesTheSecret(t *testing.T) {
	node := (&fakeNode{name: "a", secret: "ABCD-EFGH"}).start(t)
	_, cas, err := client.Contact(t.Context(), node.address, node.user, "other")
	if cas != nil || !errors.Is(err, contact.ErrWrongSecret) {
		t.Errorf("with another secret, the CAs are %q: %v", cas, err)
	}
	c, cas, err := client.Contact(t.Context(), node.address, node.user, "abcd efgh")
	if err != nil || !bytes.Equal(cas, node.ca) {
		t.Fatalf("the CAs are %q: %v", cas, err)
	}
	defer c.Close()
	if reply, err := c.Status(t.Context(), &nodev1.StatusRequest{}); reply.GetName() != "a" {
		t.Errorf("the status is %v: %v", reply, err)
	}
}

func TestASeedGoesOnlyToANodeThatProvesTheCode(t *testing.T) {
	node := (&fakeNode{secret: "code"}).start(t)
	err := client.Adopt(t.Context(), node.address, node.user, "other", []byte("seed"))
	if !errors.Is(err, contact.ErrWrongSecret) || node.adopted.Load() != nil {
		t.Errorf("with another code, the seed was sent: %v", err)
	}
	if err := client.Adopt(t.Context(), node.address, node.user, "code", []byte("seed")); err != nil {
		t.Fatal(err)
	}
	if got := *node.adopted.Load(); string(got) != "seed" {
		t.Errorf("the node got %q", got)
	}
}

func TestAnUnpinnedNodeIsKnownByItsFingerprint(t *testing.T) {
	node := (&fakeNode{name: "a"}).start(t)
	c, fingerprint, err := client.Unpinned(t.Context(), node.address, node.user)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if fingerprint != client.Fingerprint(node.certificate.Leaf) || len(fingerprint) != 32 {
		t.Errorf("the fingerprint is %s", fingerprint)
	}
	if reply, err := client.Unverified(t.Context(), node.address, node.user); reply.GetName() != "a" {
		t.Errorf("the status is %v: %v", reply, err)
	}
}

func TestATunnelReachesOnlyAMemberThatTheCAVouchesFor(t *testing.T) {
	far := (&fakeNode{name: "far"}).start(t)
	near := (&fakeNode{members: map[string]string{"far": far.address}}).start(t)
	carrier := near.connect(t, near.user, near.ca)
	for _, c := range []struct {
		member string
		ca     []byte
		want   string
	}{
		{"far", far.ca, `name:"far"`},
		{"far", near.ca, "unknown authority"},
		{"other", far.ca, "no such member"},
	} {
		through, err := carrier.Through(c.member, far.user, c.ca)
		if err != nil {
			t.Fatal(err)
		}
		reply, err := through.Status(t.Context(), &nodev1.StatusRequest{})
		if got := fmt.Sprintf("name:%q, %v", reply.GetName(), err); !strings.Contains(got, c.want) {
			t.Errorf("%s answers %s, want %s", c.member, got, c.want)
		}
		through.Close()
	}
}
