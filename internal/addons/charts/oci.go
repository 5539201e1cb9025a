package charts

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/Masterminds/semver/v3"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	helmregistry "helm.sh/helm/v4/pkg/registry"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"
)

// fromRegistry does without Helm's client, which reads Docker's credentials from $HOME and cannot be cancelled.
func (s server) fromRegistry(ctx context.Context, address, version string) ([]byte, error) {
	repository, err := remote.NewRepository(asTag(strings.TrimPrefix(Public(address), "oci://")))
	if err != nil {
		return nil, fmt.Errorf("%w; write an address such as oci://registry.example.com/charts/app", err)
	}
	client := &auth.Client{Client: s.client, Cache: auth.NewCache()}
	if repository.Reference.Registry == s.home.Host {
		client.Credential = auth.StaticCredential(s.home.Host, auth.Credential{Username: s.Username, Password: s.Password})
	}
	repository.Client = client
	archive, err := pull(ctx, repository, version)
	if errors.Is(err, http.ErrSchemeMismatch) {
		if !s.Insecure {
			return nil, errors.New("the registry has no TLS; to use it all the same, list it as a repository with insecure: true")
		}
		repository.PlainHTTP = true
		archive, err = pull(ctx, repository, version)
	}
	if refused, ok := errors.AsType[*errcode.ErrorResponse](err); ok {
		return nil, refusal(address, refused.StatusCode)
	} else if errors.Is(err, auth.ErrBasicCredentialNotFound) {
		return nil, refusal(address, http.StatusUnauthorized)
	}
	return archive, explain(err)
}

func pull(ctx context.Context, repository *remote.Repository, version string) ([]byte, error) {
	reference, err := referenceOf(ctx, repository, version)
	if err != nil {
		return nil, err
	}
	_, document, err := oras.FetchBytes(ctx, repository, reference, oras.DefaultFetchBytesOptions)
	if err != nil {
		return nil, err
	}
	var manifest ocispec.Manifest
	if err := json.Unmarshal(document, &manifest); err != nil {
		return nil, fmt.Errorf("read its manifest: %w", err)
	}
	for _, layer := range manifest.Layers {
		if layer.MediaType != helmregistry.ChartLayerMediaType && layer.MediaType != helmregistry.LegacyChartLayerMediaType {
			continue
		}
		if layer.Size > archiveLimit.Bytes() {
			return nil, fmt.Errorf("it is larger than %d MiB", archiveLimit)
		}
		return content.FetchAll(ctx, repository, layer)
	}
	return nil, errors.New("what the registry has under this name is not a chart")
}

// referenceOf returns the tag or digest to pull. Only a range needs the right to list tags.
func referenceOf(ctx context.Context, repository *remote.Repository, version string) (string, error) {
	if given := repository.Reference.Reference; given != "" {
		if _, err := repository.Reference.Digest(); err != nil && version != "" && given != asTag(version) {
			return "", fmt.Errorf("its address names the version %s; remove that or the version field", given)
		}
		return given, nil
	}
	_, notRange := semver.NewConstraint(version)
	if _, err := semver.StrictNewVersion(version); err == nil || version != "" && notRange != nil {
		return asTag(version), nil
	}
	versions, err := registry.Tags(ctx, repository)
	if err != nil {
		return "", err
	}
	for i, tag := range versions {
		versions[i] = strings.ReplaceAll(tag, "_", "+")
	}
	version, err = pick(versions, version)
	return asTag(version), err
}

// asTag follows Helm, since a tag cannot hold a plus sign.
func asTag(version string) string { return strings.ReplaceAll(version, "+", "_") }
