package etcd

import (
	"os"
	"runtime"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// newLogger returns the logger of a member, which also watches for a log that has lost entries.
func newLogger(onLostEntries func(Damage)) *zap.Logger {
	// The level comes first, where the node's log looks for it.
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		LevelKey:         "level",
		MessageKey:       "message",
		ConsoleSeparator: " ",
		EncodeLevel:      zapcore.LowercaseLevelEncoder,
		EncodeDuration:   zapcore.StringDurationEncoder,
		EncodeTime:       zapcore.RFC3339TimeEncoder,
	})
	core := zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), zap.InfoLevel)
	return zap.New(core, zap.WithPanicHook(lostEntriesHook(onLostEntries)))
}

// A lostEntriesHook notices the one kind of damage that leaves a member's files consistent: its disk has gone back in
// time, so it lacks entries that it has acknowledged. Only the leader knows that. It tells the member to commit them,
// and Raft panics. Raft has no error for this, so the panic is known by the function that raises it, which raises no
// other.
type lostEntriesHook func(Damage)

const raftCommitFunction = "go.etcd.io/raft/v3.(*raftLog).commitTo"

func (report lostEntriesHook) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	if calledFrom(raftCommitFunction) {
		report(Damage("its log lacks entries that it has acknowledged: " + entry.Message))
	}
	zapcore.WriteThenPanic.OnWrite(entry, fields)
}

// calledFrom reports whether the named function is among the nearest callers.
func calledFrom(function string) bool {
	callers := make([]uintptr, 32)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for {
		frame, more := frames.Next()
		if frame.Function == function {
			return true
		}
		if !more {
			return false
		}
	}
}
