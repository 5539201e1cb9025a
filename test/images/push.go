package images

import (
	"net/http"
	"net/http/httptest"

	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// Registry is the host in the image's name.
func (i Image) Registry() string { return i.tag.RegistryStr() }

// PushTo gives the image to a registry of this process, without a connection.
func (i Image) PushTo(registry http.Handler) error {
	return remote.Write(i.tag, i.content, remote.WithTransport(direct{registry}))
}

type direct struct{ http.Handler }

func (d direct) RoundTrip(request *http.Request) (*http.Response, error) {
	received, answer := request.Clone(request.Context()), httptest.NewRecorder()
	if received.Body == nil {
		received.Body = http.NoBody
	}
	defer received.Body.Close()
	d.ServeHTTP(answer, received)
	response := answer.Result()
	response.Request = request
	return response, nil
}
