package clock

import (
	"errors"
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
			{kiss{code: "RSTR"}, 24 * 3600},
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
