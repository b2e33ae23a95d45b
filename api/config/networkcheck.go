package config

// Check holds settings that come from no configuration file, such as a platform's, to the rules for those that do.
// It sets no defaults, so each bond needs its mode.
func (n Network) Check() error {
	return collectFaults(func(fault faultFunc) {
		n.check(fault)
		n.checkNICNames(fault)
	})
}
