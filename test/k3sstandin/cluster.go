package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	kubeconfigFile = "/etc/rancher/k3s/k3s.yaml"
	passwordFile   = "/etc/rancher/node/password"
	// K3s takes joins on the API's own port, which here is the real API server's.
	joinPort = ":6445"

	etcdLabel, remove, removed = "node-role.kubernetes.io/etcd", "etcd.k3s.cattle.io/remove", "etcd.k3s.cattle.io/removed-node-name"
)

type application struct {
	Token, Name, Password, Version string
	Server, Joined                 bool
	Critical                       critical
}

// join returns a token of atoll.
func (c config) join() (string, error) {
	secret, err := os.ReadFile(passwordFile)
	if err != nil {
		secret = []byte(rand.Text())
		if err := write(passwordFile, secret); err != nil {
			return "", err
		}
	}
	address, isAPI := strings.CutSuffix(strings.TrimPrefix(c.Server, "https://"), ":6443")
	if !isAPI {
		return "", breach("server is %s, and not an https URL of the API", c.Server)
	}
	body, _ := json.Marshal(application{c.Token, c.NodeName, string(secret), version, c.isServer, c.hasJoined(), c.critical})
	response, err := (&http.Client{Timeout: 5 * time.Second}).Post("http://"+address+joinPort, "application/json", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch response.StatusCode {
	case http.StatusOK:
		return string(answer), err
	case http.StatusForbidden:
		return "", breach("%s", answer)
	}
	return "", errors.New(string(answer))
}

func (c config) admit() {
	_ = http.ListenAndServe(joinPort, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var a application
		var token []byte
		err := json.NewDecoder(r.Body).Decode(&a)
		if err == nil {
			err = c.judge(r.Context(), a)
		}
		if err == nil && !a.Joined {
			token, err = c.atoll("token", "create", "--expiry=10m", "--role="+map[bool]string{true: "controller", false: "worker"}[a.Server])
		}
		if err != nil {
			http.Error(w, err.Error(), map[bool]int{true: http.StatusForbidden, false: http.StatusServiceUnavailable}[errors.As(err, &violation{})])
		}
		_, _ = w.Write(token)
	}))
}

func (c config) judge(ctx context.Context, a application) error {
	wanted, err := os.ReadFile(c.path(map[bool]string{true: "server/token", false: "server/agent-token"}[a.Server]))
	api, apiErr := connect()
	switch {
	case err != nil || apiErr != nil:
		return errors.Join(err, apiErr)
	case a.Token != strings.TrimSpace(string(wanted)) && a.Token != password(strings.TrimSpace(string(wanted))):
		return breach("the token is not this cluster's for that role")
	case a.Server && a.Critical != c.critical:
		return breach("critical configuration value mismatch")
	case !a.Server && a.Version > version:
		return breach("the agent has %s before the server %s has", a.Version, c.NodeName)
	}
	secrets, hash := api.Secrets(metav1.NamespaceSystem), fmt.Sprintf("%x", sha256.Sum256([]byte(a.Password)))
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: a.Name + ".node-password.k3s"}, StringData: map[string]string{"hash": hash}}
	_, noNode := api.Nodes().Get(ctx, a.Name, metav1.GetOptions{})
	if known, err := secrets.Get(ctx, secret.Name, metav1.GetOptions{}); err == nil && noNode == nil {
		if string(known.Data["hash"]) != hash {
			return breach("the Node %s has another password; it must be deleted first", a.Name)
		}
		return nil
	}
	_ = secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{}) // There may be none.
	_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	return err
}

func connect() (*typedcorev1.CoreV1Client, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfigFile)
	if err != nil {
		return nil, err
	}
	config.Timeout = 5 * time.Second
	return typedcorev1.NewForConfig(config)
}

// keepMembers marks this server's Node, and removes the members of others whose Nodes ask for that.
func (c config) keepMembers(ctx context.Context) error {
	api, err := connect()
	if err != nil {
		return err
	}
	mark := func(node, field, key, value string) error {
		_, err := api.Nodes().Patch(ctx, node, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{%q:{%q:%q}}}`, field, key, value), metav1.PatchOptions{})
		return err
	}
	nodes, err := api.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	marked := false
	for _, node := range nodes.Items {
		if node.Name == c.NodeName {
			marked = node.Labels[etcdLabel] == "true"
		} else if node.Annotations[remove] == "true" && node.Annotations[removed] == "" && len(node.Status.Addresses) > 0 {
			if _, err := c.atoll("etcd", "leave", "--peer-address="+node.Status.Addresses[0].Address); err == nil {
				_ = mark(node.Name, "annotations", removed, node.Name) // The next round tries again.
			}
		}
	}
	if marked {
		return nil
	}
	return mark(c.NodeName, "labels", etcdLabel, "true")
}
