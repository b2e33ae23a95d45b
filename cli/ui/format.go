package ui

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// OrDash keeps a table's cell from being empty.
func OrDash(text string) string { return cmp.Or(text, "-") }

// OrEmpty keeps a list from being null in JSON.
func OrEmpty[T any](list []T) []T { return append([]T{}, list...) }

// Size formats a number of bytes as Kubernetes does, such as "1.5Gi".
func Size(bytes int64) string {
	units := []string{"", "Ki", "Mi", "Gi", "Ti"}
	value, unit := float64(bytes), 0
	for value >= 1024 && unit < len(units)-1 {
		value /= 1024
		unit++
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + units[unit]
}

// Duration formats a duration in one unit, rounded down, such as "90s" or "3d".
func Duration(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", max(d, 0)/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	}
}
