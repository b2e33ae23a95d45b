// Package upstream has this module keep what upstream's e2e suite needs, which is a test and so cannot be one of its
// tools.
package upstream

import _ "k8s.io/kubernetes/test/e2e"
