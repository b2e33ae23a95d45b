package main

import (
	"errors"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/nodelogs"
	"github.com/keelson-os/keelson/cli/ui"
)

// A duration is a flag's value: a duration of Go's, which may begin with days.
type duration time.Duration

func (d *duration) String() string { return ui.Duration(time.Duration(*d)) }
func (d *duration) Type() string   { return "duration" }

func (d *duration) Set(text string) error {
	var parsed config.Duration
	if err := parsed.UnmarshalText([]byte(text)); err != nil {
		return err
	}
	if parsed <= 0 {
		return errors.New("it must be more than 0")
	}
	*d = duration(parsed)
	return nil
}

// An instant is a flag's value: a time, in UTC unless it says otherwise.
type instant time.Time

func (i *instant) String() string { return "" }
func (i *instant) Type() string   { return "time" }

func (i *instant) Set(text string) error {
	layouts := []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, "2006-01-02 15:04", time.DateOnly}
	for _, layout := range layouts {
		if at, err := time.Parse(layout, text); err == nil {
			*i = instant(at)
			return nil
		}
	}
	return errors.New("use a time such as 2027-01-31 or 2027-01-31T08:00:00Z")
}

// A moment is a flag's value: an instant, or a duration before the present.
type moment nodelogs.Moment

func (m *moment) String() string { return "" }
func (m *moment) Type() string   { return "time" }

func (m *moment) Set(text string) error {
	*m = moment{}
	if err := (*instant)(&m.At).Set(text); err == nil {
		return nil
	}
	if err := (*duration)(&m.Ago).Set(text); err != nil {
		return errors.New("use a duration such as 15m or 2d, or a time in UTC such as 2027-01-31T08:00:00Z")
	}
	return nil
}
