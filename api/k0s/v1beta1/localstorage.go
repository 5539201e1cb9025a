package v1beta1

// LocalStorage provides volumes as directories on the nodes. k0s lacks it.
type LocalStorage struct {
	Enabled bool `json:"enabled,omitempty"`
}

func (c *checker) checkLocalStorage() {}
