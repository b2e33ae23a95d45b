package metrics

import "github.com/keelson-os/keelson/storage/smart"

// collectDiskHealth leaves out what a disk does not tell.
func (c nodeCollector) collectDiskHealth(out sink) {
	labels := []string{"device", "model", "serial"}
	var (
		failing     = describe("keelson_disk_failing", "Whether a disk has failed, or expects to.", labels...)
		wear        = describe("keelson_disk_wear_ratio", "How much of its rated life a disk has used.", labels...)
		temperature = describe("keelson_disk_temperature_celsius", "A disk's temperature.", labels...)
	)
	for _, r := range c.Disks {
		disk := []string{r.Drive.Name, r.Drive.Model, r.Drive.Serial}
		if r.Health != smart.Unknown && r.Health != smart.Asleep {
			out.gauge(failing, oneIf(r.Health == smart.Failing), disk...)
		}
		if r.Wear != nil {
			out.gauge(wear, float64(*r.Wear)/100, disk...)
		}
		if r.Celsius != nil {
			out.gauge(temperature, float64(*r.Celsius), disk...)
		}
	}
}
