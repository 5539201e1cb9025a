// Package pve speaks the REST API of Proxmox VE.
package pve

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Login is what it takes to be let in. It is comparable.
type Login struct{ URL, TokenID, Secret, RootCA string }

// ReadLogin takes the keys that Cluster API's provider for Proxmox has in its Secret.
func ReadLogin(secret map[string][]byte) (Login, error) {
	text := func(key string) string { return strings.TrimSpace(string(secret[key])) }
	l := Login{URL: strings.TrimSuffix(strings.TrimRight(text("url"), "/"), "/api2/json"), TokenID: text("token"), Secret: text("secret"), RootCA: text("root_ca")}
	insecure, _ := strconv.ParseBool(text("insecure"))
	switch server, err := url.Parse(l.URL); {
	case err != nil || server.Scheme != "https" || server.Host == "" || server.User != nil:
		return l, errors.New("the Secret's key url must be like https://pve.example:8006")
	case !strings.Contains(l.TokenID, "!") || l.Secret == "":
		return l, errors.New("the Secret needs the keys token, like atoll@pve!fleet, and secret")
	case insecure:
		return l, errors.New("TLS is always verified; remove the Secret's key insecure, and put /etc/pve/pve-root-ca.pem under root_ca")
	case l.RootCA != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(l.RootCA)):
		return l, errors.New("the Secret's key root_ca holds no certificate in PEM")
	}
	return l, nil
}

// Client is safe for concurrent use.
type Client struct {
	login Login
	http  *http.Client
}

// New connects to nothing yet. It takes no proxy and follows no redirect, so the token reaches only that server.
func New(l Login) *Client {
	config := &tls.Config{}
	if l.RootCA != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(l.RootCA))
	}
	return &Client{l, &http.Client{
		// A node passes a call on for up to 30 s.
		Timeout: 45 * time.Second, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{TLSClientConfig: config, IdleConnTimeout: 4 * time.Second, MaxIdleConnsPerHost: 8, TLSHandshakeTimeout: 10 * time.Second},
	}}
}

// URL is the server's.
func (c *Client) URL() string { return c.login.URL }

// Error is Proxmox's own refusal of a call, or the failure of a task.
type Error struct {
	// Status is 0 for a task.
	Status  int
	Message string
}

func (e *Error) Error() string { return "Proxmox says: " + e.Message }

// Says reports whether err is an Error with one of the parts in its text, which is all that tells most of them apart.
func Says(err error, parts ...string) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(refusal.Message, part) })
}

// Certain reports whether a call or task that failed is known to have had no effect.
func Certain(err error) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Status <= http.StatusInternalServerError && !Says(err, "unexpected status")
}

func call[T any](ctx context.Context, c *Client, method, path string, parameters url.Values) (data T, err error) {
	address, body := c.login.URL+"/api2/json"+path, ""
	if method == http.MethodPost || method == http.MethodPut {
		body = parameters.Encode()
	} else if len(parameters) > 0 {
		address += "?" + parameters.Encode()
	}
	request, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(body))
	if err != nil {
		return data, err
	}
	if request.Header.Set("Authorization", "PVEAPIToken="+c.login.TokenID+"="+c.login.Secret); body != "" {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	response, err := c.http.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return data, fmt.Errorf("cannot reach Proxmox at %s: %w", c.login.URL, failure.Err)
	} else if err != nil {
		return data, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, 64<<20))
	if response.StatusCode != http.StatusOK {
		return data, refusalOf(response, text)
	}
	var answer struct{ Data *T }
	answer.Data = &data
	if err = cmp.Or(err, json.Unmarshal(text, &answer)); err != nil {
		return data, fmt.Errorf("the answer of Proxmox to %s cannot be read: %w", path, err)
	}
	return data, nil
}

// refusalOf takes the reason from the status line, where all versions put it.
func refusalOf(response *http.Response, body []byte) *Error {
	var details struct {
		Message string
		Errors  map[string]string
	}
	_ = json.Unmarshal(body, &details) // Low-level errors are plain text.
	_, reason, _ := strings.Cut(response.Status, " ")
	e := &Error{response.StatusCode, strings.TrimSpace(cmp.Or(details.Message, reason, response.Status))}
	for _, name := range slices.Sorted(maps.Keys(details.Errors)) {
		e.Message += " " + name + ": " + strings.TrimSpace(details.Errors[name])
	}
	if e.Status == http.StatusUnauthorized {
		e.Message += "; check the token and its secret"
	}
	return e
}

// Scalar is a value that may come as a number or as text.
type Scalar string

// UnmarshalJSON takes anything.
func (s *Scalar) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		return json.Unmarshal(data, (*string)(s))
	} else if string(data) != "null" {
		*s = Scalar(data)
	}
	return nil
}

// Bytes is 0 for what is no number.
func (s Scalar) Bytes() int64 {
	n, _ := strconv.ParseFloat(string(s), 64)
	return int64(n)
}

// Int is Bytes for a small number.
func (s Scalar) Int() int { return int(s.Bytes()) }

// MiB is for a number of bytes.
func (s Scalar) MiB() int { return int(s.Bytes() >> 20) }

// taskLimit keeps tasks that hang from taking up all workers. The task itself runs on.
const taskLimit = 30 * time.Minute

// await follows a task on the node that its ID names. A call that needed none has given no ID.
func (c *Client) await(ctx context.Context, upid string, err error) error {
	fields := strings.Split(upid, ":")
	if err != nil || len(fields) < 3 {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, taskLimit, fmt.Errorf("the task %s has not ended in %s; see its log in Proxmox", upid, taskLimit))
	defer cancel()
	for pause, failures := 100*time.Millisecond, 0; ; pause = min(2*pause, 3*time.Second) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
		task, err := call[struct{ Status, ExitStatus string }](ctx, c, http.MethodGet, "/nodes/"+url.PathEscape(fields[1])+"/tasks/"+url.PathEscape(upid)+"/status", nil)
		switch {
		case err != nil && failures >= 5:
			// Not wrapped, as this says nothing about the task.
			return errors.New("a task cannot be followed: " + err.Error())
		case err != nil:
			failures++
		case task.Status != "stopped":
			failures = 0
		case task.ExitStatus == "OK" || strings.HasPrefix(task.ExitStatus, "WARNINGS:"):
			return nil
		default:
			return &Error{Message: task.ExitStatus}
		}
	}
}

func (c *Client) task(ctx context.Context, method, path string, parameters url.Values) error {
	upid, err := call[string](ctx, c, method, path, parameters)
	return c.await(ctx, upid, err)
}
