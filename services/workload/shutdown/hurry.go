package shutdown

import "time"

// afterPods is kept for stopping etcd and the other services, and for unmounting.
const afterPods = 20 * time.Second

// Hurry says that the machine will lose its power after the given time. Pods get all of that but [afterPods], and at
// least half. It also shortens a shutdown that has begun.
func (s *Shutdown) Hurry(within time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	end := time.Now().Add(podsShare(within))
	if s.end.IsZero() || end.Before(s.end) {
		s.end = end
		s.hurry()
	}
}

// Limit says how long a shutdown may take, should one begin. Zero lifts the limit.
func (s *Shutdown) Limit(within time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = within
}

func podsShare(within time.Duration) time.Duration {
	return min(within-min(within/2, afterPods), MaxGrace)
}

// holdTimeout keeps a kubelet that hangs from using up the pods' time.
func (s *Shutdown) holdTimeout() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.end.IsZero() {
		return answerTimeout
	}
	return min(answerTimeout, max(time.Until(s.end)/3, leastGrace))
}
