// Package channel follows UpdateConfigs: it asks their servers for newer versions, and writes the plans.
package channel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"sigs.k8s.io/yaml"

	"atoll.dev/atoll/api/autopilot/v1beta2"
	"atoll.dev/atoll/internal/version"
)

// What a server is asked, in k0s's words.
const (
	DefaultName   = "stable"
	IndexFile     = "index.yaml"
	VersionHeader = "K0S_Version"
	VersionQuery  = "currentVersion"
)

// Index answers the periodic strategy, at CHANNEL/index.yaml.
type Index struct {
	Channel      string      `json:"channel"`
	Version      string      `json:"version"`
	DownloadURLs []IndexURLs `json:"downloadURLs"`
}

// IndexURLs are the files of one platform.
type IndexURLs struct {
	OS           string `json:"os"`
	Arch         string `json:"arch"`
	K0s          string `json:"k0s"`
	K0sSHA256    string `json:"k0sSha256,omitempty"`
	AirgapBundle string `json:"airgapBundle,omitempty"`
	AirgapSHA256 string `json:"airgapSha256,omitempty"`
}

// Latest answers the cron strategy, at CHANNEL. k0s's has no checksums.
type Latest struct {
	Version      string     `json:"version"`
	DownloadURLs ByPlatform `json:"downloadURLs"`
	SHA256       ByPlatform `json:"sha256,omitzero"`
}

// ByPlatform has keys such as linux-amd64.
type ByPlatform struct {
	K0s    map[string]string `json:"k0s,omitempty"`
	Airgap map[string]string `json:"airgap,omitempty"`
}

// Latest says the same in the other form.
func (i Index) Latest() Latest {
	l := Latest{Version: i.Version}
	for _, half := range []*ByPlatform{&l.DownloadURLs, &l.SHA256} {
		half.K0s, half.Airgap = map[string]string{}, map[string]string{}
	}
	for _, urls := range i.DownloadURLs {
		platform := urls.OS + "-" + urls.Arch
		if urls.K0s != "" {
			l.DownloadURLs.K0s[platform], l.SHA256.K0s[platform] = urls.K0s, urls.K0sSHA256
		}
		if urls.AirgapBundle != "" {
			l.DownloadURLs.Airgap[platform], l.SHA256.Airgap[platform] = urls.AirgapBundle, urls.AirgapSHA256
		}
	}
	return l
}

// offer is what a server has.
type offer struct {
	version             version.Number
	executables, images map[string]v1beta2.Download
}

// question is all that a server learns of the cluster.
type question struct {
	Cluster
	version, arch, lastUpdate, token string
	controllers                      int
}

func (q question) request(ctx context.Context, spec v1beta2.UpdateSpec, strategy string) (*http.Request, error) {
	server, err := url.Parse(spec.UpdateServer)
	if err != nil {
		return nil, errors.New("spec.updateServer cannot be read")
	}
	server = server.JoinPath(cmp.Or(spec.Channel, DefaultName))
	header := http.Header{}
	if strategy == v1beta2.Cron {
		query := server.Query()
		query.Set("clusterID", q.ID)
		query.Set("lastUpdateStatus", q.lastUpdate)
		query.Set(VersionQuery, q.version)
		server.RawQuery = query.Encode()
	} else {
		server = server.JoinPath(IndexFile)
		header = http.Header{
			VersionHeader: {q.version}, "K0S_ClusterID": {q.ID}, "K0S_StorageType": {q.Storage}, "K0S_CNIProvider": {q.Network},
			"K0S_Arch": {q.arch}, "K0S_ControlPlaneNodesCount": {strconv.Itoa(q.controllers)},
		}
	}
	if q.token != "" {
		header.Set("Authorization", "Bearer "+q.token)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.String(), nil)
	if err == nil {
		request.Header = header
	}
	return request, err
}

func (q question) ask(ctx context.Context, spec v1beta2.UpdateSpec, strategy string) (offer, error) {
	request, err := q.request(ctx, spec, strategy)
	if err != nil {
		return offer{}, err
	}
	o, err := fetchOffer(request, strategy)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if err != nil {
		return o, fmt.Errorf("%s: %w", &url.URL{Scheme: request.URL.Scheme, Host: request.URL.Host, Path: request.URL.Path}, err)
	}
	return o, nil
}

func fetchOffer(request *http.Request, strategy string) (o offer, err error) {
	client := http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return o, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if err != nil {
		return o, err
	} else if response.StatusCode != http.StatusOK {
		return o, fmt.Errorf("the server says %s: %.200q", response.Status, body)
	}
	latest, err := ReadAnswer(body, strategy)
	if err != nil {
		return o, err
	}
	if o.version, err = version.Parse(latest.Version); err != nil {
		return o, fmt.Errorf("its offer is refused: %w", err)
	}
	base := response.Request.URL
	o.executables, o.images = downloads(base, latest.DownloadURLs.K0s, latest.SHA256.K0s), downloads(base, latest.DownloadURLs.Airgap, latest.SHA256.Airgap)
	return o, nil
}

// ReadAnswer reads what a server says to either strategy. Fields that it does not know are another server's business.
func ReadAnswer(body []byte, strategy string) (latest Latest, err error) {
	if strategy == v1beta2.Cron {
		err = yaml.Unmarshal(body, &latest)
	} else {
		var index Index
		err = yaml.Unmarshal(body, &index)
		latest = index.Latest()
	}
	if err != nil {
		return latest, fmt.Errorf("its answer is not that of an update server: %.300s", err.Error())
	}
	return latest, nil
}

func downloads(base *url.URL, urls, checksums map[string]string) map[string]v1beta2.Download {
	found := map[string]v1beta2.Download{}
	for platform, address := range urls {
		if full, err := base.Parse(address); err == nil && address != "" {
			found[platform] = v1beta2.Download{URL: full.String(), SHA256: checksums[platform]}
		}
	}
	return found
}

// commands fills a template in.
func (o offer) commands(template v1beta2.Template) (commands []v1beta2.Command, notices []string) {
	all := v1beta2.Discovery{Selector: &v1beta2.Selector{}}
	wanted := template.Commands
	if len(wanted) == 0 {
		wanted = []v1beta2.TemplateCommand{{K0sUpdate: &v1beta2.UpdateOptions{}, AirgapUpdate: &v1beta2.AirgapOptions{}}}
	}
	for i, c := range wanted {
		if c.AirgapUpdate != nil && len(o.images) > 0 {
			update := &v1beta2.AirgapUpdate{Payload: v1beta2.Payload{Version: o.version.String(), Platforms: o.images}, AirgapOptions: *c.AirgapUpdate}
			if update.Workers.Discovery.Empty() {
				update.Workers.Discovery = all
			}
			commands = append(commands, v1beta2.Command{AirgapUpdate: update})
		} else if c.AirgapUpdate != nil && len(template.Commands) > 0 {
			notices = append(notices, fmt.Sprintf("spec.planSpec.commands[%d].airgapupdate has no effect, as %s comes with no images", i, o.version))
		}
		if c.K0sUpdate != nil {
			update := &v1beta2.K0sUpdate{Payload: v1beta2.Payload{Version: o.version.String(), Platforms: o.executables}, UpdateOptions: *c.K0sUpdate}
			if t := &update.Targets; t.Controllers.Discovery.Empty() && t.Workers.Discovery.Empty() {
				t.Controllers.Discovery, t.Workers.Discovery = all, all
			}
			commands = append(commands, v1beta2.Command{K0sUpdate: update})
		}
	}
	return commands, notices
}
