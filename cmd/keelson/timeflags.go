package main

import (
	"errors"
	"time"

	"github.com/keelson-os/keelson/api/config"
)

// A duration is a flag's value: a duration of Go's, which may begin with days.
type duration time.Duration

func (d *duration) String() string { return brief(time.Duration(*d)) }
func (d *duration) Type() string   { return "duration" }

func (d *duration) Set(text string) error {
	var parsed config.Duration
	if err := parsed.UnmarshalText([]byte(text)); err != nil {
		return err
	} else if parsed <= 0 {
		return errors.New("it must be more than 0")
	}
	*d = duration(parsed)
	return nil
}

// An instant is a flag's value: a time, in UTC unless it says otherwise.
type instant struct{ at time.Time }

func (i *instant) String() string { return "" }
func (i *instant) Type() string   { return "time" }

func (i *instant) Set(text string) (err error) {
	for _, form := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if i.at, err = time.Parse(form, text); err == nil {
			return nil
		}
	}
	return errors.New("use a time such as 2027-01-31 or 2027-01-31T08:00:00Z")
}
