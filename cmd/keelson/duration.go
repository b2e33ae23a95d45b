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
