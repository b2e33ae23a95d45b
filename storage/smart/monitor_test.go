package smart

import (
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestADiskIsAskedSeldomAndAnIdleHardDiskHardlyEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ssd := inSysfs(t, "sda", map[string]string{"queue/rotational": "0", "stat": "1 0 8 0 1 0 8"})
		hard := inSysfs(t, "sdb", map[string]string{"queue/rotational": "1", "stat": "1 0 8 0 1 0 8"})
		asked := map[string]*atomic.Int32{ssd: {}, hard: {}}
		m := &Monitor{
			list: func() []string { return []string{ssd, hard} },
			read: func(dir string) Report { asked[dir].Add(1); return Report{Health: OK} },
		}
		for range 60 {
			m.Reports()
			time.Sleep(time.Minute)
		}
		if asked[ssd].Load() != 12 || asked[hard].Load() != 1 {
			t.Errorf("in an hour they were asked %d and %d times", asked[ssd].Load(), asked[hard].Load())
		}
		setAttribute(t, hard, "stat", "1 0 8 0 2 0 16")
		if m.Reports(); asked[hard].Load() != 2 {
			t.Error("the hard disk was not asked after it had written")
		}
	})
}

func TestADiskThatHangsHoldsUpOneCallAndGetsAWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dirs := []string{inSysfs(t, "sda", nil), inSysfs(t, "sdb", nil)}
		var hanging atomic.Int32
		m := &Monitor{list: func() []string { return dirs }, read: func(dir string) Report {
			if filepath.Base(dir) == "sdb" {
				hanging.Add(1)
				<-t.Context().Done()
			}
			return Report{Health: OK}
		}}
		began := time.Now()
		m.Reports()
		if all := m.Reports(); time.Since(began) != patience || all[0].Health != OK || all[1].Health != Unknown {
			t.Errorf("after %s they are %+v", time.Since(began), all)
		}
		time.Sleep(time.Hour)
		if got := summary(m.Reports()[1]); got != "warning: it does not answer" || hanging.Load() != 1 {
			t.Errorf("it is %q, after %d questions", got, hanging.Load())
		}
		if dirs = dirs[:1]; len(m.Reports()) != 1 {
			t.Error("a disk that is gone is still reported")
		}
	})
}

func TestAProblemStandsUntilTheDiskSaysOtherwise(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := inSysfs(t, "sda", nil)
		var answer Report
		m := &Monitor{list: func() []string { return []string{dir} }, read: func(string) Report { return answer }}
		for _, step := range []struct {
			says Report
			want Health
		}{
			{Report{Health: Warning, Problem: "hot"}, Warning},
			{Report{Health: Asleep}, Warning},
			{Report{Health: Unknown}, Warning},
			{Report{Health: OK}, OK},
			{Report{Health: Asleep}, Asleep},
		} {
			answer = step.says
			if got := m.Reports()[0].Health; got != step.want {
				t.Errorf("after it said %s it is %s", answer.Health, got)
			}
			time.Sleep(freshFor)
		}
	})
}
