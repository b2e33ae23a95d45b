package metrics

import (
	"testing"

	"github.com/keelson-os/keelson/storage/drives"
	"github.com/keelson-os/keelson/storage/smart"
)

func TestWhatDisksTellOfTheirHealthBecomesMetrics(t *testing.T) {
	text := scrapeText(t, scrape{Snapshot: Snapshot{Disks: []smart.Report{
		{Drive: drives.Drive{Name: "sda", Model: "M", Serial: "S"}, Health: smart.OK, Wear: new(7), Celsius: new(31)},
		{Drive: drives.Drive{Name: "sdb"}, Health: smart.Failing},
		{Drive: drives.Drive{Name: "vda"}, Health: smart.Unknown},
	}}})
	wantLines(t, text,
		`keelson_disk_failing{device="sda",model="M",serial="S"} 0`,
		`keelson_disk_wear_ratio{device="sda",model="M",serial="S"} 0.07`,
		`keelson_disk_temperature_celsius{device="sda",model="M",serial="S"} 31`,
		`keelson_disk_failing{device="sdb",model="",serial=""} 1`,
	)
	wantNone(t, text, `device="vda"`, `ratio{device="sdb"`)
}
