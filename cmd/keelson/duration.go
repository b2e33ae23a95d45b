package main

import (
	"errors"
	"regexp"
	"strconv"
	"time"
)

// A duration is a flag's value: a duration of Go's, which may begin with days.
type duration time.Duration

var days = regexp.MustCompile(`^(\d{1,4})d(\d.*)?$`)

func (d *duration) String() string { return brief(time.Duration(*d)) }
func (d *duration) Type() string   { return "duration" }

func (d *duration) Set(text string) error {
	if m := days.FindStringSubmatch(text); m != nil {
		count, _ := strconv.Atoi(m[1])
		text = strconv.Itoa(24*count) + "h" + m[2]
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed <= 0 {
		return errors.New("use a duration such as 90s, 15m, 12h or 7d")
	}
	*d = duration(parsed)
	return nil
}
