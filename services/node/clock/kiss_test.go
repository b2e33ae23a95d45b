package clock

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// nextQuestion returns how long it takes until the server may be asked.
func nextQuestion(p *pace) time.Duration {
	began := time.Now()
	for p.check() != nil && time.Since(began) < 24*time.Hour {
		time.Sleep(time.Second)
	}
	return time.Since(began)
}

func TestEachKissOfDeathSlowsTheQuestionsWithinABound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pace
		for _, step := range []struct {
			outcome error
			seconds int
		}{
			{errors.New("no answer"), 0},
			{kiss{code: "INIT"}, 0},
			{kiss{code: "RATE", poll: time.Second}, 512},
			{kiss{code: "RATE"}, 1024},
			{nil, 1024},
			{kiss{code: "RATE", poll: 4096 * time.Second}, 4096},
			{kiss{code: "RATE", poll: 1000 * time.Hour}, 8192},
		} {
			p.note(step.outcome)
			if isGood := errors.Is(p.check(), errStillGood); isGood != (step.outcome == nil) {
				t.Errorf("after %v: %v", step.outcome, p.check())
			}
			if got := nextQuestion(&p); int(got.Seconds()) != step.seconds {
				t.Errorf("after %v the next question comes in %s, want %d seconds", step.outcome, got, step.seconds)
			}
		}
	})
}

func TestARefusalBansOnlyTheAddressThatSentIt(t *testing.T) {
	var pool []netip.Addr
	for _, text := range []string{"2001:db8::1", "::ffff:192.0.2.1", "192.0.2.2"} {
		pool = append(pool, netip.MustParseAddr(text))
	}
	var p pace
	for _, step := range [][2]string{{"192.0.2.1", "DENY"}, {"192.0.2.2", "RSTR"}, {"2001:db8::1", "DENY"}} {
		if err := p.check(); err != nil {
			t.Fatalf("it may not ask %s: %v", step[0], err)
		}
		if err := p.choose(pool); err != nil || p.address.String() != step[0] {
			t.Fatalf("it asks %s, want %s: %v", p.address, step[0], err)
		}
		p.note(kiss{code: step[1]})
	}
	if err := p.choose(pool); err == nil || !strings.Contains(err.Error(), "code RSTR") {
		t.Errorf("when all have refused: %v", err)
	}
}
