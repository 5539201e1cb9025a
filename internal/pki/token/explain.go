package token

import (
	"crypto/x509"
	"errors"
	"fmt"

	"atoll.dev/atoll/internal/supervise"
)

// ExplainDial says in plain words why the token's server could not be asked, and marks what waiting cannot cure.
func (t Token) ExplainDial(err error) error {
	var invalid x509.CertificateInvalidError
	switch {
	case errors.As(err, &x509.UnknownAuthorityError{}):
		return supervise.Permanent(fmt.Errorf("the server at %s is not of the cluster that made the %s; make a new one there with `atoll token create`", t.Server, t))
	case errors.As(err, &x509.HostnameError{}):
		return supervise.Permanent(fmt.Errorf("the certificate of %s does not cover that name; add it to spec.api.sans: %w", t.Server, err))
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
		return fmt.Errorf("the certificate of %s is not valid by this host's clock; check both clocks: %w", t.Server, err)
	}
	return fmt.Errorf("cannot join at %s yet; check that the controller runs and that its port is open: %w", t.Server, err)
}

// Refused is the error for a token that its server does not accept.
func (t Token) Refused() error {
	return fmt.Errorf("%s refuses the %s: %w; make a new one with `atoll token create --role %s`", t.Server, t, ErrInvalid, t.Role)
}
