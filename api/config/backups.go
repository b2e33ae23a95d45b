package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"
)

// Backups configures the backups that controllers take on a schedule.
type Backups struct {
	// `true` switches scheduled backups off.
	Off bool `json:"off,omitempty"`
	// How often a backup is taken: from 10s to 30d, and 6h by default.
	Every Duration `json:"every,omitempty"`
	// How many backups are kept on each controller, and in the bucket: from 1 to 1,000, and 28 by default.
	Keep int `json:"keep,omitempty"`
	// The bucket that scheduled backups are uploaded to. They hold local volumes only if there is one.
	S3 *S3 `json:"s3,omitempty"`
}

// S3 is a bucket of any service with Amazon S3's API.
type S3 struct {
	// The service's URL, such as `https://s3.eu-west-1.amazonaws.com`.
	Endpoint string `json:"endpoint"`
	// A bucket that exists.
	Bucket string `json:"bucket"`
	// The directory in the bucket, if any.
	Folder string `json:"folder,omitempty"`
	// The bucket's region. By default the service is asked for it.
	Region    string `json:"region,omitempty"`
	AccessKey string `json:"accessKey"`
	SecretKey Secret `json:"secretKey"`
	// PEM certificates to trust for it, in place of the usual ones.
	Authorities string `json:"authorities,omitempty"`
}

// Consensus configures the cluster's own etcd.
type Consensus struct {
	// The size at which etcd accepts no more writes: from 16 to 8,192, and 2,048 by default.
	// It is never more than a third of etcd's disk.
	QuotaMiB int `json:"quotaMiB,omitempty"`
}

// DefaultQuotaMiB is the default of [Consensus.QuotaMiB].
const DefaultQuotaMiB = 2048

// WithDefaults returns b with every field filled in that is not set.
func (b Backups) WithDefaults() Backups {
	b.Every = cmp.Or(b.Every, Duration(6*time.Hour))
	b.Keep = cmp.Or(b.Keep, 28)
	return b
}

func (b Backups) check(fault faultFunc) {
	if d := time.Duration(b.Every); d != 0 && (d < 10*time.Second || d > 30*24*time.Hour) {
		fault("every", fmt.Errorf("is %s, and must be from 10s to 30d", d))
	}
	if b.Keep != 0 {
		fault("keep", checkBetween(b.Keep, 1, 1000))
	}
	if b.S3 != nil {
		b.S3.check(fault.in("s3"))
	}
}

func (s S3) check(fault faultFunc) {
	const dirPattern = `/?(\w[\w.-]{0,99}/){0,7}(\w[\w.-]{0,99})?`
	fault("endpoint", checkS3Endpoint(s.Endpoint))
	fault("bucket", checkPattern(s.Bucket, `[a-zA-Z0-9][\w.-]{1,61}[a-zA-Z0-9]`, "a bucket's name"))
	fault("folder", checkPattern(s.Folder, dirPattern, "a path of up to 8 names, made of letters, digits and -_."))
	fault("region", checkPattern(s.Region, `[\w-]{0,63}`, "a region's name"))
	fault("accessKey", checkPattern(s.AccessKey, `[!-~]{1,256}`, "an access key"))
	if s.SecretKey == "" {
		fault("secretKey", errors.New("it is missing"))
	}
	fault("authorities", checkCAs(s.Authorities))
}

func checkS3Endpoint(endpoint string) error {
	if err := checkURL(endpoint, "https", "http"); err != nil {
		return err
	}
	u, _ := url.Parse(endpoint) // checkURL has parsed it
	if strings.Trim(u.Path, "/") != "" || u.RawQuery != "" {
		return errors.New(`it must end after the host and any port; "bucket" and "folder" are fields of their own`)
	}
	return nil
}

func (c Consensus) check(fault faultFunc) {
	if c.QuotaMiB != 0 {
		fault("quotaMiB", checkBetween(c.QuotaMiB, 16, 8192))
	}
}
