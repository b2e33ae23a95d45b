package notify

import "testing"

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestAChangeWakesAllWhoAskedBeforeIt(t *testing.T) {
	var n Notifier
	n.Notify()
	first, second := n.Changed(), n.Changed()
	if closed(first) {
		t.Fatal("a change from before the call closed the channel")
	}
	n.Notify()
	n.Notify()
	if !closed(first) || !closed(second) {
		t.Error("a reader missed the change")
	}
	if closed(n.Changed()) {
		t.Error("a new channel is closed already")
	}
}
