package platform

// Providers returns every platform.
func Providers() []Provider {
	return []Provider{GCP{}, Azure{}, AWS{}, Hetzner{}, OpenStack{}, NoCloud{}}
}
