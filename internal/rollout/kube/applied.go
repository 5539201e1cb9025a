package kube

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
)

const (
	appliedName = "atoll-cluster-file"
	fileKey     = "cluster.yaml.gz"
	historyKey  = "history.json"
	// Enough to recognise a copy that is years old, in a few kilobytes.
	historyLength = 100
	largestFile   = 64 << 20
)

// Applied is the cluster's memory of the files that it was made from. It holds no secrets.
type Applied struct {
	// File is the last one.
	File []byte
	// History ends with that file's revision. It is empty if none was ever applied.
	History []Revision
}

// Revision is one version of the file.
type Revision struct {
	Digest string    `json:"sha256"`
	By     string    `json:"by"`
	At     time.Time `json:"at"`
}

// Last returns the revision of File.
func (a Applied) Last() (Revision, bool) {
	if len(a.History) == 0 {
		return Revision{}, false
	}
	return a.History[len(a.History)-1], true
}

// Knows reports whether a file was ever applied.
func (a Applied) Knows(file []byte) bool {
	return slices.ContainsFunc(a.History, func(r Revision) bool { return r.Digest == digest(file) })
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// ErrDamaged means that the memory of the applied file cannot be read. The next apply replaces it.
var ErrDamaged = errors.New("the ConfigMap kube-system/" + appliedName + " is damaged; apply the cluster's file to replace it")

// Applied reads the memory.
func (c *Client) Applied(ctx context.Context) (Applied, error) {
	cm, err := c.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, appliedName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Applied{}, nil
	} else if err != nil {
		return Applied{}, err
	}
	var a Applied
	reader, err := gzip.NewReader(bytes.NewReader(cm.BinaryData[fileKey]))
	if err == nil {
		a.File, err = io.ReadAll(io.LimitReader(reader, largestFile))
	}
	if err := errors.Join(err, json.Unmarshal([]byte(cm.Data[historyKey]), &a.History)); err != nil {
		return Applied{}, fmt.Errorf("%w (%w)", ErrDamaged, err)
	}
	return a, nil
}

// Remember stores the file as the last applied one, unless it is that already.
func (c *Client) Remember(ctx context.Context, file []byte, by string) error {
	before, err := c.Applied(ctx)
	if err != nil && !errors.Is(err, ErrDamaged) || bytes.Equal(before.File, file) {
		return err
	}
	history := append(before.History, Revision{Digest: digest(file), By: by, At: time.Now().UTC().Truncate(time.Second)})
	encoded, err := json.Marshal(history[max(0, len(history)-historyLength):])
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, writeErr := writer.Write(file)
	if err := errors.Join(err, writeErr, writer.Close()); err != nil {
		return err
	}
	cm := corev1apply.ConfigMap(appliedName, metav1.NamespaceSystem).
		WithData(map[string]string{historyKey: string(encoded)}).
		WithBinaryData(map[string][]byte{fileKey: packed.Bytes()})
	_, err = c.CoreV1().ConfigMaps(metav1.NamespaceSystem).Apply(ctx, cm, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	return err
}
