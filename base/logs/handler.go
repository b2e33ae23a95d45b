package logs

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
)

// handler formats a record as "message key=value ...". The time and the level
// are kept beside the text, not in it.
type handler struct {
	emit          func(slog.Level, string)
	prefix, attrs string
}

func (handler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h handler) Handle(_ context.Context, r slog.Record) error {
	text := r.Message + h.attrs
	for a := range r.Attrs {
		text += h.format(a)
	}
	h.emit(r.Level, text)
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, a := range attrs {
		h.attrs += h.format(a)
	}
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	h.prefix += name + "."
	return h
}

func (h handler) format(a slog.Attr) string {
	value := a.Value.Resolve().String()
	if value == "" || strings.ContainsAny(value, " \"\n") {
		value = strconv.Quote(value)
	}
	return " " + h.prefix + a.Key + "=" + value
}
