package logs

import (
	"log/slog"
	"testing"
)

func TestASecretIsAlsoTakenOutOfWhatWasLoggedBefore(t *testing.T) {
	var s Store
	s.Append("crashes", slog.LevelInfo, "panic: bad password opensesame")
	s.Hide("opensesame")
	if got := s.LastError("crashes"); got != "panic: bad password (hidden)" {
		t.Errorf("the log holds %q", got)
	}
}
