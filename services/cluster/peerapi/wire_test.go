package peerapi

import (
	"bufio"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// roundTrip fails unless a message, as the first release sends it, is encoded to the same bytes again.
func roundTrip[T request | reply](t *testing.T, released string) {
	t.Helper()
	released = strings.Join(strings.Fields(released), "")
	var message T
	if err := json.Unmarshal([]byte(released), &message); err != nil {
		t.Fatal(err)
	}
	if again := string(must(json.Marshal(message))); again != released {
		t.Errorf("the message\n%s became\n%s", released, again)
	}
}

func TestMessagesOfTheFirstReleaseAreEncodedAsTheyWere(t *testing.T) {
	record := `{"name":"a","number":2,"address":"192.0.2.1","linkLocal":"fe80::1",
		"wireGuard":[1` + strings.Repeat(",0", 31) + `],"signature":"AQ=="}`
	roundTrip[request](t, `{"call":"follow","name":"a","bootID":"b","revision":7,"token":"t","proof":"AQ==",
		"machineID":"m","unnamed":true,"records":[`+record+`],"keys":{"kubelet":"AQ=="},"step":3}`)
	roundTrip[reply](t, `{"update":{"revision":7,"base":6,"whole":true,
		"members":[{"name":"a","machineID":"m","key":"AQ==","roles":["controller"],"group":"g","slot":1,
			"seat":"1f","voter":true,"step":3,"leaving":true}],
		"gone":["b"],"records":[`+record+`],
		"keys":{"rotation":{"step":3,"stage":"trust-both","roots":["node"],"envelopes":{"a":"AQ=="},"keyID":"k"}},
		"presence":{"quorate":true,"serving":true,"leader":"a","config":4,"damaged":"1f","defragmenting":true}}}`)
	roundTrip[reply](t, `{"credentials":{"certificates":{"kubelet":"AQ=="},"authorities":"AQ==","chain":"AQ=="},
		"certified":{"certificate":"AQ==","trust":"AQ=="},"time":"2026-01-01T00:00:00Z","controllers":["192.0.2.1"]}`)
	roundTrip[reply](t, `{"refusal":{"kind":"denied","reason":"no"}}`)
	roundTrip[reply](t, `{"error":"no"}`)
}

func TestFailuresOfOldAndNewControllers(t *testing.T) {
	refusal := membership.RefuseAs(membership.Denied, reason.TokenRefused, "no")
	for _, c := range []struct {
		sent    string
		refused bool
		code    reason.Code
	}{
		{`{"error":"no"}`, false, ""},
		{`{"refusal":{"kind":"denied","reason":"no"}}`, true, ""},
		{`{"refusal":{"kind":"removed","reason":"no"}}`, true, reason.NodeRemoved},
		{`{"refusal":{"kind":"cloned","reason":"no"}}`, true, reason.NodeCloned},
		{string(must(json.Marshal(failureReply(refusal)))), true, reason.TokenRefused},
		{string(must(json.Marshal(failureReply(reason.AddressInUse.New("no"))))), false, reason.AddressInUse},
	} {
		var answer reply
		if err := json.Unmarshal([]byte(c.sent), &answer); err != nil {
			t.Fatal(err)
		}
		err := answer.failure()
		_, refused := errors.AsType[*membership.Refusal](err)
		if err == nil || err.Error() != "no" || refused != c.refused || reason.Of(err) != c.code {
			t.Errorf("%s became %#v, with the code %q", c.sent, err, reason.Of(err))
		}
	}
}

func TestALineHasALimit(t *testing.T) {
	read := func(text string) error {
		_, err := readLine(bufio.NewReaderSize(strings.NewReader(text), 16), 40)
		return err
	}
	if err := read(strings.Repeat("x", 39) + "\n"); err != nil {
		t.Error(err)
	}
	fails(t, read(strings.Repeat("x", 40)+"\n"), "longer than 40 bytes")
	fails(t, read("half a line"), "hung up")
}

func TestTheClockFollowsTheMedianOfAtLeastHalfOfTheControllers(t *testing.T) {
	const tooFew = -1
	for _, c := range []struct {
		offsets     []time.Duration
		controllers int
		want        time.Duration
	}{
		{nil, 0, tooFew},
		{[]time.Duration{5}, 1, 5},
		{[]time.Duration{5}, 2, 5},
		{[]time.Duration{5}, 3, tooFew},
		{[]time.Duration{5, -900}, 3, 5},
		{[]time.Duration{900, 0, 5}, 3, 5},
		{[]time.Duration{5, 6}, 5, tooFew},
	} {
		got, err := medianOffset(c.offsets, c.controllers)
		if err != nil {
			got = tooFew
		}
		if got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
