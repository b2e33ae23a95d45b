package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"
)

// Backups configures those that controllers take by themselves.
type Backups struct {
	// `true` has them take none.
	Off bool `json:"off,omitempty"`
	// How often: from 10s to 30d, and 6h by default.
	Every Duration `json:"every,omitempty"`
	// How many each controller keeps, and the bucket: from 1 to 1,000, and 28 by default.
	Keep int `json:"keep,omitempty"`
	S3   *S3 `json:"s3,omitempty"`
}

// S3 is a bucket of any service with Amazon S3's API.
type S3 struct {
	// The service's URL, such as `https://s3.eu-west-1.amazonaws.com`.
	Endpoint string `json:"endpoint"`
	// A bucket that exists.
	Bucket string `json:"bucket"`
	// The folder in it, if any.
	Folder string `json:"folder,omitempty"`
	// By default the service is asked.
	Region    string `json:"region,omitempty"`
	AccessKey string `json:"accessKey"`
	SecretKey Secret `json:"secretKey"`
	// PEM certificates to trust for it, in place of the usual ones.
	Authorities string `json:"authorities,omitempty"`
}

// Consensus configures the cluster's own etcd.
type Consensus struct {
	// The size at which etcd takes no more writes: from 16 to 8,192, and 2,048 by default. It is held to a third of its disk.
	QuotaMiB int `json:"quotaMiB,omitempty"`
}

// DefaultQuotaMiB is that of [Consensus].
const DefaultQuotaMiB = 2048

// WithDefaults returns b with every field filled in that is not set.
func (b Backups) WithDefaults() Backups {
	b.Every, b.Keep = cmp.Or(b.Every, Duration(6*time.Hour)), cmp.Or(b.Keep, 28)
	return b
}

func (b Backups) check(fault faults) {
	if d := time.Duration(b.Every); d != 0 && (d < 10*time.Second || d > 30*24*time.Hour) {
		fault("every", fmt.Errorf("is %s, and must be from 10s to 30d", d))
	}
	if b.Keep < 0 || b.Keep > 1000 {
		fault("keep", fmt.Errorf("is %d, and must be from 1 to 1000", b.Keep))
	}
	if b.S3 != nil {
		b.S3.check(fault.in("s3"))
	}
}

func (s S3) check(fault faults) {
	err := checkURL(s.Endpoint, "https", "http")
	if u, _ := url.Parse(s.Endpoint); err == nil && strings.Trim(u.Path, "/")+u.RawQuery != "" {
		err = errors.New("it must end after the host and any port; the bucket and the folder have fields of their own")
	}
	fault("endpoint", err)
	fault("bucket", matches(s.Bucket, `[a-zA-Z0-9][\w.-]{1,61}[a-zA-Z0-9]`, "a bucket's name"))
	fault(
		"folder",
		matches(
			s.Folder,
			`/?(\w[\w.-]{0,99}/){0,7}(\w[\w.-]{0,99})?`,
			"a folder of up to 8 names, made of letters, digits and -_.",
		),
	)
	fault("region", matches(s.Region, `[\w-]{0,63}`, "a region's name"))
	fault("accessKey", matches(s.AccessKey, `[!-~]{1,256}`, "an access key"))
	if s.SecretKey == "" {
		fault("secretKey", errors.New("it is missing"))
	}
	fault("authorities", checkAuthorities(s.Authorities))
}

func (c Consensus) check(fault faults) {
	if c.QuotaMiB != 0 && (c.QuotaMiB < 16 || c.QuotaMiB > 8192) {
		fault("quotaMiB", fmt.Errorf("is %d, and must be from 16 to 8192", c.QuotaMiB))
	}
}
