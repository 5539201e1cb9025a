package v1beta1

// LoadBalancer gives Services of that type an address on the hosts' network. k0s lacks it.
type LoadBalancer struct {
	Enabled bool `json:"enabled,omitempty"`
	// Addresses is the pool: single addresses, ranges such as 192.0.2.20-192.0.2.29, and prefixes.
	Addresses []string `json:"addresses,omitempty"`
}

func (c *checker) checkLoadBalancer() {}
