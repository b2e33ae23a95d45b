// Package image holds the lock file that pins the Debian packages of Keelson's image.
// The packages below it build, sign, read and install images.
package image

import _ "embed"

// DebianLockPath is where the lock file lies in a checkout.
const DebianLockPath = "image/debian.lock"

// DebianLock is the text of the lock file. It is compiled in, so that a build finds it from any directory.
//
//go:embed debian.lock
var DebianLock string
